/* What the host and the portable kernels of quantized products agree on. */
#ifndef KILN_GPU_PORTABLE_QUANT_ARGS_H
#define KILN_GPU_PORTABLE_QUANT_ARGS_H

#include "kernels/gpu/portable/gemm_args.h"
#include "kernels/ops/quant_gemm_problem.h"

enum {
    QUANT_FMA_TILE = 64,
    QUANT_TILE_COLS = 128, /* on matrix cores, where the rest of these apply too */
    QUANT_STEP_BYTES = 64, /* of each line of b */
    QUANT_PART = 32,       /* the least stretch of k that can have a scale of its own */
    QUANT_LONGEST_STEP = 2 * QUANT_STEP_BYTES,
};

/* A number of parts. For n up to the parts in the longest k, n / parts is n * inverse >> 31. */
struct part_count {
    int32_t parts;
    uint32_t inverse;
};

/* What b's zero is subtracted from. */
enum zero_use {
    ZERO_ABSENT,
    ZERO_FROM_CODES, /* where every difference is exact in a's dtype */
    ZERO_FROM_SUMS,  /* times the sum of a's row */
};

struct quant_gemm_args {
    struct quant_gemm_problem problem;
    struct gemm_matrix bias, out; /* in the place of the problem's; i32 is written as the bits of f32 */
    int64_t split_stride;
    int32_t splits, split_length;
    uint32_t workers;

    struct part_count a_block, b_block;
    struct part_count grain;     /* a stretch of k with one scale of each operand */
    int32_t has_short_grains;    /* one may end inside a step */
    int32_t has_aligned_vectors; /* or else b's lines are only aligned to words */
    int32_t zero_use;
};

#endif
