#include "kernels/cpu/rows/line.h"

INLINE void load_as(kiln_dtype dtype, const char *from, int64_t step, int64_t count, vec *line) {
    int64_t i = 0;
    for (; step == float_size(dtype) && i + LANES <= count; i += LANES)
        *line++ = vec_load(dtype, from + i * float_size(dtype));
    for (; i < count; i += LANES)
        *line++ = vec_gather(dtype, from + i * step, step, count - i);
}

void ISA_SYMBOL(line_load)(const struct row_view *view, const char *from, int64_t count, vec *line) {
    WITH_DTYPE(view->dtype, load_as, from, view->step, count, line);
}

INLINE void store_as(kiln_dtype dtype, char *to, int64_t step, int64_t count, const vec *line) {
    int64_t i = 0;
    for (; step == float_size(dtype) && i + LANES <= count; i += LANES)
        vec_store(dtype, to + i * float_size(dtype), *line++);
    for (; i < count; i += LANES)
        vec_scatter(dtype, to + i * step, step, count - i, *line++);
}

void ISA_SYMBOL(line_store)(const struct row_view *view, char *to, int64_t count, const vec *line) {
    WITH_DTYPE(view->dtype, store_as, to, view->step, count, line);
}
