/* What gemm_multi's description and its reference share. */
#ifndef KILN_KERNELS_GEMM_MULTI_H
#define KILN_KERNELS_GEMM_MULTI_H

#include "kernels/ops/call.h"
#include "kernels/ops/gemm_multi_problem.h"

enum {
    MULTI_A = 0,
    MULTI_B = GEMM_MULTI_MOST,
    MULTI_D = 2 * GEMM_MULTI_MOST,
    MULTI_OUT = 3 * GEMM_MULTI_MOST,
    MULTI_OPERAND_COUNT
};

/* The operands that follow a0, b0 or the sums, and how each is applied. */
struct term_list {
    const struct tensor *tensors;
    int count;
    enum combination ops[GEMM_MULTI_MOST];
};

/* Of a checked call. `group` is MULTI_A, MULTI_B or MULTI_D. */
struct term_list gemm_multi_terms(const struct call *call, int group);

bool gemm_multi_reference(const struct call *call, struct expected *outputs, struct error *error);

#endif
