/* What the host and the portable GEMM kernels agree on. */
#ifndef KILN_GPU_PORTABLE_GEMM_ARGS_H
#define KILN_GPU_PORTABLE_GEMM_ARGS_H

#include "kernels/gpu/kernel_args.h"
#include "kernels/ops/gemm_multi_problem.h"

enum {
    PORTABLE_THREADS = 256,
    FINISH_TILE_QUADS = PORTABLE_THREADS, /* a quad is four neighbours in a row */
    DOT_TILE_COLS = 16,
    MULTI_TILE = 128,
    MULTI_F32_TILE = 64,
};

struct portable_gemm_args {
    struct gemm_problem problem;
    uint32_t workers;
    int32_t split_length;
    int32_t a_along_k, b_along_k; /* which way threads read the operand: it affects only speed */
};

/* All the terms of a or b, transposed where need be so that threads read along their rows. */
struct multi_factor {
    int32_t count, op;
    uint32_t in_vectors; /* a bit for each that is 16-bit, with rows of whole aligned vectors */
    struct gemm_matrix terms[GEMM_MULTI_MOST];
};

struct portable_multi_args {
    struct portable_gemm_args product;
    int32_t lie_ready; /* the product's a and b need no combining or rounding */
    int32_t in_pairs;  /* each factor has at most two terms, in vectors of b's dtype */
    struct multi_factor a, b;
    struct gemm_terms d;
};

#endif
