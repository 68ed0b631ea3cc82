/* The problem that every GEMM variant solves: out = act(alpha * a * b + beta * c + bias), over a batch.
 * Device code includes this file too, so it holds plain data only. */
#ifndef KILN_KERNELS_GEMM_PROBLEM_H
#define KILN_KERNELS_GEMM_PROBLEM_H

#include "protocol/kiln_types.h"

enum {
    GEMM_MAX_BATCH_RANK = KILN_MAX_RANK - 1,
    /* Up to this many rows (gemm_rows), a row's bits must not depend on their number or on the other rows. */
    GEMM_INVARIANT_ROWS = 64,
    GEMM_SPLIT_GRAIN = 64,
    GEMM_MAX_SPLITS = 256,
    /* A GPU cannot yield inside a split. The most splits of this length still cover the longest k. */
    GEMM_LONGEST_SPLIT = 1 << 23,
    /* Nor inside a tile, so a longer k is cut up where that is affordable. */
    GEMM_LONGEST_TILE_K = 16384,
};

enum activation {
    ACT_NONE,
    ACT_RELU,
    ACT_GELU,
    ACT_GELU_TANH,
    ACT_SILU,
    ACT_SILU_EXP2
};

/* Strides count elements and may be negative. An axis that is broadcast or has one element has stride 0. */
struct gemm_matrix {
    uint64_t address;
    int64_t row_stride, col_stride;
    int64_t batch_strides[GEMM_MAX_BATCH_RANK];
    kiln_dtype dtype; /* f16, bf16 or f32; KILN_DTYPE_NONE when absent */
    int32_t is_weights;
};

/* m, n and batch are at least 1; k may be 0. Transposes are already in the strides, and batch axes are merged
 * with each other and into m wherever the strides allow. */
struct gemm_problem {
    int32_t m, n, k;
    int32_t batch_rank; /* 0 for a single product; no axis has size 1; the last is innermost */
    int64_t batch;
    int32_t batch_shape[GEMM_MAX_BATCH_RANK];
    int32_t act;
    float alpha, beta;

    /* 0 leaves it to the variant. Otherwise split s sums k from s * L up to (s + 1) * L, where L is
     * gemm_split_length; a split past the end sums to zero. */
    int32_t split_k;
    /* Split s writes alpha * its sum to out + s * split_stride. Then out is f32, with no c, bias or act. */
    int32_t skip_reduce;
    int64_t split_stride;

    /* 0, or the device address of an int32 in [0, m] that is read when the launch runs, so that one launch
     * serves a range of row counts. No kernel may write it. Only that many rows of out are needed: later ones
     * may get any value. */
    uint64_t live_rows;

    /* 0, or the rows of the call when each of them meets every matrix of b, as a token meets every head. */
    int64_t call_rows;

    struct gemm_matrix a;    /* [m, k]: b's dtype, or f32, which is first rounded to b's dtype */
    struct gemm_matrix b;    /* [k, n] */
    struct gemm_matrix c;    /* [m, n]; absent when beta is 0; may be the same view as out */
    struct gemm_matrix bias; /* [m, n] */
    struct gemm_matrix out;  /* [m, n] */
};

#ifndef __cplusplus
extern const struct family gemm_family;
/* Its problem has an even n, and an out of only n / 2 columns: act(column j) * column (n / 2 + j) of a * b,
 * each first rounded to out's dtype. It has no alpha, c, bias, split or live_rows. A device may lack it. */
extern const struct family gated_gemm_family;

static inline int64_t gemm_rows(const struct gemm_problem *problem) {
    return problem->call_rows ? problem->call_rows : problem->batch * problem->m;
}

static inline int32_t gemm_split_length(int32_t k, int32_t splits) {
    int64_t grains = ((int64_t)k + GEMM_SPLIT_GRAIN - 1) / GEMM_SPLIT_GRAIN;
    return (int32_t)((grains + splits - 1) / splits * GEMM_SPLIT_GRAIN);
}
#endif

#endif
