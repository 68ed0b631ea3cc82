/* What the host and the kernels of the ops along one axis share. */
#ifndef KILN_GPU_ROWS_ARGS_H
#define KILN_GPU_ROWS_ARGS_H

#include "kernels/ops/rows_problem.h"

enum {
    ROW_PIECE = 8, /* neighbouring columns that a thread takes at once */
    ROWS_THREADS = 256,
    ROWS_SWEEP = ROWS_THREADS * ROW_PIECE,
    ROWS_PART_COLUMNS = 4 * ROWS_SWEEP,
    SOFTMAX_PIECES = 4, /* for each thread: its two meetings cost too much for one */
    PICK_GROUP = 512,   /* columns that a wave takes at once */
    PICK_ROW_THREADS = 512,
};

enum rows_step {
    ROWS_WHOLE,
    ROWS_MEASURE, /* leaves each part's row_moments in `partials` */
    ROWS_APPLY,   /* folds them, and writes */
};

/* A slot is one part of one row, and a team of threads takes it. A tile is `turns` slots for each team. */
struct rows_args {
    uint32_t workers;
    int32_t turns;
    int64_t tiles, slots;
    int32_t row_slots;
    int32_t team_bits; /* a team has 2^team_bits threads */
    int32_t parts, part_columns;
    enum rows_step step;
    float share; /* 1 / columns */
    uint64_t partials;
    struct rows_problem problem;
};

/* The partial of a pick. Its keys are those of pick_rules.h. */
struct pick_group {
    uint32_t top;   /* the greatest key */
    int32_t column; /* of the unfiltered draw; without one, the first with that key */
    uint32_t drawn; /* that column's key, or 0 without a draw */
    float score;    /* of the draw, counted from `top`; infinite without one */
} __attribute__((aligned(16)));

#ifndef __cplusplus
extern const struct variant ROWS_VARIANTS[];
#endif

#endif
