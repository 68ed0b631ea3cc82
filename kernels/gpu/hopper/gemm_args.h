/* What the host and the Hopper GEMM kernels agree on.
 *
 * A tile is P x Q: each consumer warpgroup takes 64 of P, and Q is the wgmma's width. The wide kernels put a
 * on P and b on Q. The skinny ones swap them, since Q can be as narrow as 8.
 *
 * A short product waits on the instructions of a lone warp, so the host works out all that it can. */
#ifndef KILN_GPU_HOPPER_GEMM_ARGS_H
#define KILN_GPU_HOPPER_GEMM_ARGS_H

#include "kernels/gpu/kernel_args.h"
#include "kernels/ops/gemm_problem.h"

enum {
    HOPPER_STEP_K = 64, /* one stage's depth: a 128-byte swizzled line */
    HOPPER_LINE_BYTES = 128,
    HOPPER_GROUP_P = 64,
    HOPPER_GROUP_THREADS = 128,

    HOPPER_WARP_P = 16,
    HOPPER_PAIRED_LINES = 16, /* of a gated product: eight of the gate, then their eight of up */
    HOPPER_MAX_STAGES = 24,
    HOPPER_MAX_CLUSTER = 8,
    HOPPER_MAP_BATCH_RANK = 2,
    HOPPER_MAX_SHARED_KIB = 227,
    HOPPER_CONTROL_BYTES = 512,
    HOPPER_WARP_STAGING_BYTES = 4096,
};

/* Two producer warps follow the consumers. Beside two groups they come in a whole one, to give up its
 * registers. */
#define HOPPER_THREADS(groups) ((groups) == 1 ? HOPPER_GROUP_THREADS + 64 : 3 * HOPPER_GROUP_THREADS)

/* The first two finish the sums in their registers, so they need c in aligned pairs and a bias that is one
 * row. */
enum hopper_store_path {
    STORE_BY_MAP,
    STORE_F32_PAIRS,
    STORE_ANY_VIEW
};

/* For n under 2^31, n / value is n * multiplier >> shift. */
struct divisor {
    uint32_t value, multiplier, shift;
};

struct hopper_operand {
    int32_t last_start;   /* tiles past this line move back to it: the copy engine is slow outside a matrix */
    uint16_t stage_bytes; /* that arrive in each stage, from all the blocks that share it */
    uint8_t sharers_log2;
    uint8_t sharer_ranks; /* as bits, for the sharers of rank 0 */
    uint8_t transposed;   /* contiguous along P or Q, not along k */
    uint8_t is_weights, is_read_once;
    uint8_t batch_axes; /* a bit for each that is not broadcast, the inner one lowest */
};

/* A cluster is one worker. Its ranks count along P, then Q, then k. Blocks side by side along P or Q each
 * load a part of the operand that they share. Blocks along k add their sums through shared memory, and then a
 * worker has only one tile. */
struct hopper_schedule {
    uint32_t workers, tiles;
    int32_t steps, split_steps, block_steps; /* of all of K, of a split, and of one block's part of that */
    uint32_t whole_bands, along_q;           /* tiles go down a band along P, then across it along Q */
    int32_t lead;       /* the next kernel may start when a block has this many steps left to load */
    uint32_t band_rows; /* if not 0, live_rows counts, and a band has this many */
    /* With spans, a tile's lines along P are a span's rows, and `tiles` is the most that there can be. */
    uint64_t spans;
    struct divisor per_matrix, per_band, band, last_band, cluster_k, splits, inner_batch;
};

struct hopper_gemm_args {
    struct hopper_operand p, q;
    uint32_t stages;
    uint32_t staging_offset, control_offset; /* in shared memory */
    uint8_t staging_reuses_stages;
    uint8_t is_f16;
    uint8_t only_stores; /* no alpha, c, bias or activation */
    uint8_t store_path;  /* of a wide kernel */
    uint8_t out_batch_axes, out_is_f16;
    int32_t paired_groups_apart; /* from a span's matrix to the next, along the last axis of a paired map */
    struct hopper_schedule schedule;
    struct gemm_problem problem;
    struct tensor_map p_map, q_map, out_map;
};

#endif
