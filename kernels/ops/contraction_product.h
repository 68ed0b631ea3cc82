/* A contraction as one batched product: the ways to arrange it, and what each would cost. */
#ifndef KILN_KERNELS_CONTRACTION_PRODUCT_H
#define KILN_KERNELS_CONTRACTION_PRODUCT_H

#include "kernels/ops/contraction.h"

enum {
    ARRANGEMENT_MAX_BATCH_RANK = KILN_MAX_RANK - 2,
    ARRANGEMENT_LINE_BYTES = 16 /* the fast kernels want every line of a matrix to start on a multiple */
};

/* An axis that the contraction lacks has size 1 and no strides. */
struct arrangement {
    struct tensor origins[SIDES];
    struct contraction_index m, n, k;
    struct contraction_index batch[CONTRACTION_MAX_INDICES];
    int batch_rank;
};

/* Rough seconds on a large GPU, whose kernels are the choosiest. They only rank arrangements. */
double arrangement_seconds(const struct arrangement *product);
double copy_seconds(double bytes, bool transposes);

#endif
