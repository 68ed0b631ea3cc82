/* The problem behind gemm_multi: a product whose factors and result each take more terms, element by element.
 * Device code includes this file too, so it holds plain data only. */
#ifndef KILN_KERNELS_GEMM_MULTI_PROBLEM_H
#define KILN_KERNELS_GEMM_MULTI_PROBLEM_H

#include "kernels/ops/gemm_problem.h"

enum {
    GEMM_MULTI_MOST = 4
};

enum combination {
    COMBINE_ADD,
    COMBINE_MUL
};

/* x = x ops[i] matrices[i], for each i in turn, in f32 and never fused into a multiply-add. The matrices have
 * x's shape and are each f16, bf16 or f32. */
struct gemm_terms {
    int32_t count;
    int32_t ops[GEMM_MULTI_MOST];
    struct gemm_matrix matrices[GEMM_MULTI_MOST];
};

struct gemm_multi_problem {
    /* a0, b0 and out. It is one product, with no alpha, act, c, bias, split or live_rows. */
    struct gemm_problem gemm;
    /* What follows a0 and b0. Each combined factor is rounded once, to b0's dtype, and has one op for all its
     * terms. */
    struct gemm_terms a, b;
    /* Applied to the f32 sums. out may be the very view of any of them. */
    struct gemm_terms d;
};

#ifndef __cplusplus
extern const struct family gemm_multi_family;
#endif

#endif
