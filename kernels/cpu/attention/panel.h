/* The wide kernel's rows come in panels, with one lane for each row. */
#ifndef KILN_KERNELS_CPU_ATTENTION_PANEL_H
#define KILN_KERNELS_CPU_ATTENTION_PANEL_H

#include "kernels/cpu/attention/isa.h"

/* One value for each row of a panel. */
typedef vec panel_line[PANEL_VECTORS];

struct panel {
    panel_line highest, total, slopes;
    vec_mask positions[PANEL_VECTORS]; /* past the last row, its position again */
    int64_t first_row, rows;
    panel_line *queries, *sums; /* a line for each column */
};

/* Some of a block's keys, by their index in it. */
struct key_range {
    int64_t first, end;
};

/* Row i of `from`, whose rows are `stride` floats apart, becomes lane i of one vector of each line. The lines
 * go on to a multiple of LANES. */
static inline void transpose_into_lines(panel_line *lines, int64_t vector, const float *from, int64_t stride,
                                        int64_t columns) {
    for (int64_t column = 0; column < columns; column += LANES) {
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = vec_load(KILN_F32, from + i * stride + column);
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++)
            lines[column + i][vector] = square[i];
    }
}

/* Past the panel's last row, that one again. */
static inline struct attention_row panel_row(const struct attention_task *task, const struct panel *panel,
                                             int64_t lane) {
    return task_row(task, panel->first_row + smaller(lane, panel->rows - 1));
}

#endif
