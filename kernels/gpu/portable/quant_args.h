/* What the host and the portable kernels of quantized products agree on. */
#ifndef KILN_GPU_PORTABLE_QUANT_ARGS_H
#define KILN_GPU_PORTABLE_QUANT_ARGS_H

#include "kernels/gpu/portable/gemm_args.h"
#include "kernels/ops/quant_gemm_problem.h"

enum {
    QUANT_FMA_TILE = 64,
    QUANT_TILE_COLS = 128, /* on matrix cores, where the rest of these apply too */
    QUANT_FEW_ROWS = 16,
    QUANT_STEP_BYTES = 64, /* of each line of b */
    QUANT_PART = 32,       /* the least stretch of k that can have a scale of its own */
    QUANT_LONGEST_STEP = 2 * QUANT_STEP_BYTES,
};

/* A number of parts. For n up to the parts in the longest k, n / parts is n * inverse >> 31. */
struct part_count {
    int32_t parts;
    uint32_t inverse;
};

/* What a kernel on matrix cores does. Alternatives are separate bits: after an if-else, a compiler may hold
 * the sums twice. */
enum quant_task {
    MULTIPLY_F16 = 1 << 0,
    MULTIPLY_BF16 = 1 << 1,
    MULTIPLY_I8 = 1 << 2,
    MULTIPLY_E4M3_E4M3 = 1 << 3, /* the target's own kinds, a's first */
    MULTIPLY_E4M3_E5M2 = 1 << 4,
    MULTIPLY_E5M2_E4M3 = 1 << 5,
    MULTIPLY_E5M2_E5M2 = 1 << 6,
    ZERO_FROM_CODES = 1 << 7, /* subtracts b's zero where every difference is exact */
    ZERO_FROM_SUMS = 1 << 8,  /* or else that zero times the sum of a's row */
    SUMS_TO_FLOAT = 1 << 9,
    KEEP_INTEGERS = 1 << 10,
    SCALE_ROWS = 1 << 11,
    SCALE_COLS = 1 << 12,
    INT4_STEPS_F16 = 1 << 13, /* a step at once, where a tile of few rows leaves registers for it */
    INT4_STEPS_BF16 = 1 << 14,
};

/* How it walks along k. */
struct quant_steps {
    uint32_t tasks;
    kiln_dtype b_dtype;
    int32_t b_bits, depth, slabs;
    int32_t single_slabs;     /* multiplied one by one before a grain may end */
    struct part_count grain;  /* a stretch of k with one scale of each operand */
    int32_t has_short_grains; /* one may end inside a step */
    int32_t in_order;         /* of k, within a step of several slabs */
    int32_t load_size;        /* of b: 16 or 4 bytes, or 1 from any strides */
};

struct quant_gemm_args {
    struct quant_gemm_problem problem;
    struct gemm_matrix bias, out; /* in the place of the problem's; i32 is written as the bits of f32 */
    int64_t split_stride;
    int32_t splits, split_length;
    uint32_t workers;

    struct part_count a_block, b_block;
    struct quant_steps steps;
};

#endif
