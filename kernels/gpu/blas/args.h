/* What the host and the kernels for f64, c64 and c128 agree on. */
#ifndef KILN_GPU_BLAS_ARGS_H
#define KILN_GPU_BLAS_ARGS_H

#include "kernels/gpu/kernel_args.h"
#include "kernels/ops/blas_problem.h"

enum {
    BLAS_THREADS = 256,
    BLAS_TILE = 64,
    BLAS_FINISH_TILE = 4 * BLAS_THREADS, /* elements */
};

struct blas_args {
    struct blas_problem problem;
    uint32_t workers;
    int32_t a_along_k, b_along_k; /* which way threads read the operand: it affects only speed */
};

#endif
