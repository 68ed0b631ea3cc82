/* A GEMM case in a few words. What is left zero is the plain, fast kind. */
#ifndef KILN_TESTS_GEMM_CASE_H
#define KILN_TESTS_GEMM_CASE_H

#include "tests/kernels/sample.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum spacing {
    PITCHED,     /* lines start on 16-byte boundaries, with padding between them */
    DENSE,       /* no padding */
    MISALIGNED,  /* dense, and one element past an aligned address */
    SHIFTED,     /* pitched, and one element past an aligned address */
    REVERSED,    /* every stride is negative */
    UPSIDE_DOWN, /* pitched, with the lines and matrices in reverse order */
    GAPPED,      /* every third element */
    PERMUTED,    /* pitched, with the batch axes inside the lines' axis, as attention heads are */
    SWAPPED,     /* pitched, and contiguous along the other axis */
    REPEATED,    /* one line, with stride 0; for inputs only */
    SPACING_COUNT
};

enum addend {
    ADDEND_NONE,
    ADDEND_ROW,    /* [N] */
    ADDEND_COLUMN, /* [M, 1] */
    ADDEND_SCALAR,
    ADDEND_MATRIX, /* [M, N] */
    ADDEND_FULL,   /* out's shape */
    ADDEND_OUT,    /* the very view that is out; for c only */
};

enum special_values {
    SPECIAL_NONE,
    SPECIAL_NAN,      /* one in each input */
    SPECIAL_INFINITE, /* likewise */
    SPECIAL_NAN_C,    /* all of c */
    SPECIAL_TINY_A,   /* subnormal as f16 */
};

struct gemm_case {
    kiln_dtype dtype;
    const char *layout; /* "nt": trans_a, then trans_b */
    int m, n, k;
    int a_batch[KILN_MAX_RANK - 1], b_batch[KILN_MAX_RANK - 1]; /* each ends at the first 0 */
    bool a_is_vector, b_is_vector;
    bool as_linear;
    bool b_is_activation;                               /* not weights */
    kiln_dtype a_dtype, out_dtype, bias_dtype, c_dtype; /* by default `dtype` */
    enum spacing a_spacing, b_spacing, out_spacing, addend_spacing;
    enum addend bias, c;
    const char *alpha, *beta, *act;
    int split_k;
    bool skip_reduce;
    enum special_values special;
};

extern const kiln_dtype GEMM_DTYPES[3];
extern const char *const GEMM_LAYOUTS[4];

/* A sample with the case as its first call, not yet filled. */
struct sample *gemm_sample(const char *title, uint64_t seed, const struct gemm_case *spec);

/* Gives `view` the strides of `spacing`, and a place in the sample. */
struct tensor place_spaced(struct sample *sample, struct tensor view, enum spacing spacing, enum role role);

struct tensor matrix_view(kiln_dtype dtype, int64_t rows, int64_t columns);

#endif
