/* What the host and Hopper's gemm_multi kernels agree on. */
#ifndef KILN_GPU_HOPPER_MULTI_ARGS_H
#define KILN_GPU_HOPPER_MULTI_ARGS_H

#include "kernels/gpu/hopper/gemm_args.h"
#include "kernels/ops/gemm_multi_problem.h"

enum {
    MULTI_COLUMN_GRAIN = 8 /* n is a multiple of it */
};

/* Each d has one value for a row, or contiguous rows on 16-byte boundaries. */
struct hopper_multi_args {
    struct hopper_gemm_args gemm;
    struct gemm_terms d;
    /* From step first_fetch of a tile, a box of `fetched` of the d's is asked into the L2 every so many
     * steps. */
    int32_t fetched, first_fetch, fetch_gap_log2;
    struct tensor_map d_maps[GEMM_MULTI_MOST];
};

#endif
