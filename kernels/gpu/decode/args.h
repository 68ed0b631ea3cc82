/* What the decode kernels are told. */
#ifndef KILN_GPU_DECODE_ARGS_H
#define KILN_GPU_DECODE_ARGS_H

#include "kernels/ops/decode_problem.h"

enum {
    DECODE_THREADS = 256,
    DECODE_FOLD_HEADS = DECODE_THREADS / (DECODE_MAX_SIZE / 2), /* in a tile of decode_fold */
};

struct decode_args {
    uint32_t workers;
    int32_t group, page_bits, most_splits;
    /* For rows that are split: [rows, heads, most_splits] of `size` f32, attention over that split alone, and
     * of one, the base-2 logarithm of its denominator. */
    uint64_t partial_values, partial_logs;
    struct decode_problem problem;
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant DECODE_VARIANTS[];
#endif

#endif
