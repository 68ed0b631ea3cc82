/* What the host and the portable GEMM kernels agree on. */
#ifndef KILN_GPU_PORTABLE_GEMM_ARGS_H
#define KILN_GPU_PORTABLE_GEMM_ARGS_H

#include "kernels/gpu/kernel_args.h"
#include "kernels/ops/gemm_problem.h"

enum {
    PORTABLE_THREADS = 256,
    FINISH_TILE_QUADS = PORTABLE_THREADS, /* a quad is four neighbours in a row */
    DOT_TILE_COLS = 16,
};

struct portable_gemm_args {
    struct gemm_problem problem;
    uint32_t workers;
    int32_t split_length;
    int32_t a_along_k, b_along_k; /* which way threads read the operand: it affects only speed */
};

#endif
