/* What the host and the Hopper GEMM kernels agree on.
 *
 * A tile is P x Q: each consumer warpgroup takes 64 of P, and Q is the wgmma's width. The wide kernels put a
 * on P and b on Q. The skinny ones swap them, since Q can be as narrow as 8. */
#ifndef KILN_GPU_HOPPER_GEMM_ARGS_H
#define KILN_GPU_HOPPER_GEMM_ARGS_H

#include "kernels/gpu/kernel_args.h"
#include "kernels/ops/gemm_problem.h"

enum {
    HOPPER_STEP_K = 64, /* one stage's depth: a 128-byte swizzled line */
    HOPPER_LINE_BYTES = 128,
    HOPPER_GROUP_P = 64,
    HOPPER_GROUP_THREADS = 128,
    HOPPER_MAX_STAGES = 24,
    HOPPER_MAX_CLUSTER = 8,
    HOPPER_MAP_BATCH_RANK = 2,
    HOPPER_CONTROL_BYTES = 512, /* barriers, at the start of the last part of shared memory */
    HOPPER_WARP_STAGING_BYTES = 4096,
    HOPPER_STORE_ROWS = 16,
    HOPPER_PARTIAL_PADDING = 4,
};

struct hopper_operand {
    struct tensor_map map;
    int32_t transposed; /* contiguous along P or Q, not along k */
    int32_t is_weights;
    int32_t batch_masks[HOPPER_MAP_BATCH_RANK]; /* inner axis first: 0 where it is broadcast, else all ones */
};

struct hopper_gemm_args {
    struct hopper_operand p, q, out;
    struct gemm_problem problem;
    int32_t stores_by_map; /* the epilogue is simple enough to go through out.map */
    int32_t inner_batch;
    int32_t split_steps, block_steps; /* of a split of K, and of one block of a cluster within it */

    /* A cluster is one worker. Blocks side by side along P or Q each load a part of the operand that they
     * share. Blocks along k add their sums through shared memory, and then a worker has only one tile. */
    int32_t cluster_p, cluster_q, cluster_k;
    uint32_t workers;
    int32_t band; /* cluster tiles go this far along P before they move along Q */
    int32_t stages;
    int32_t prefetch_steps; /* of weights, asked into the L2 beyond those that fill the stages */
    int32_t early;
    /* In shared memory. With one tile a worker, the epilogue's staging reuses the stages. */
    uint32_t staging_offset, control_offset;
};

#endif
