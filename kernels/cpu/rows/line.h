/* Moving columns between a view and an array of f32, whatever the view's dtype and step. */
#ifndef KILN_KERNELS_CPU_ROWS_LINE_H
#define KILN_KERNELS_CPU_ROWS_LINE_H

#include "kernels/cpu/rows/rows.h"
#include "kernels/cpu/simd/vector.h"

/* The lanes of the last vector that lie past `count` become zero. */
void ISA_SYMBOL(line_load)(const struct row_view *view, const char *from, int64_t count, vec *line);
void ISA_SYMBOL(line_store)(const struct row_view *view, char *to, int64_t count, const vec *line);

INLINE int64_t vectors_in(int64_t count) {
    return (count + LANES - 1) / LANES;
}

/* Sets the lanes of the last vector that lie past `count`. */
INLINE void line_pad(vec *line, int64_t count, float value) {
    for (int64_t i = count; i % LANES; i++)
        line[count / LANES][i % LANES] = value;
}

#endif
