/* A case of an op along one axis, in a few words. What is left zero is the plain, fast kind. */
#ifndef KILN_TESTS_ROWS_CASE_H
#define KILN_TESTS_ROWS_CASE_H

#include "tests/kernels/gemm_case.h"

enum rows_data {
    DATA_PLAIN,
    DATA_WIDE,    /* from -12 to 12, and mostly near 0, as logits are */
    DATA_OFFSET,  /* near 100 */
    DATA_TIES,    /* five values, with zeros of both signs */
    DATA_SPECIAL, /* rows take turns at NaN, infinities and masks */
};

struct rows_case {
    const char *op;
    kiln_dtype dtype;
    int rank;
    int64_t shape[4];
    enum rows_data data;
    enum spacing spacing, out_spacing;
    kiln_dtype out_dtype;   /* by default `dtype`, or i64 for an index */
    kiln_dtype other_dtype; /* of the norms' further operands, by default `dtype`; or of top_k's indices */
    const char *without;    /* optional operands to leave out */
    const char *out_is, *sum_is; /* the inputs that they alias */
    bool weight_is_activation;
    const char *dim, *keepdim, *k, *scale, *eps;
};

/* A sample with the case as its first call, not yet filled. */
struct sample *rows_sample(const char *title, uint64_t seed, const struct rows_case *spec);
void rows_add_call(struct sample *sample, const struct rows_case *spec);

#endif
