/* A GEMM cut into tiles.
 *
 * The output is cut into blocks, and k into slabs, so that a tile (one block over one slab) is short for any
 * shape. Blocks are gathered into groups, which bound the scratch memory. A round takes one group through a
 * wave of slabs, in stages:
 *   1. tiles that pack the operands which several blocks read, if any;
 *   2. a tile for each block and slab;
 *   3. if a wave has several slabs, a tile for each block that adds up their sums.
 * Slabs are always added in order, and between waves a group's sums wait in scratch. */
#ifndef KILN_KERNELS_CPU_GEMM_JOB_H
#define KILN_KERNELS_CPU_GEMM_JOB_H

#include "kernels/cpu/device.h"
#include "kernels/cpu/gemm/kernels.h"
#include "kernels/cpu/launch.h"

/* Counts along the batch, m and n. */
struct grid {
    int64_t batch, m, n;
};

struct gemm_job {
    struct cpu_launch base;
    struct gemm_problem problem;
    const struct gemm_multi_problem *multi; /* its other operands, or NULL for a plain product */
    const struct gemm_kernels *kernels;
    enum gemm_method method;

    int64_t splits, split_length, slabs_per_split, slab_length;
    int64_t wave, waves_per_split;       /* `wave` slabs run side by side */
    int64_t step_length, steps_per_slab; /* a step is as much of k as stays in cache */
    int64_t block_rows, block_cols;
    struct grid group;  /* blocks in a group */
    struct grid groups; /* groups in the output */
    bool share_a, share_b;

    int64_t a_size, b_size, sums_stride, sums_size; /* floats, for one block and step */
    int64_t a_tiles, b_tiles, block_tiles;          /* for one group and slab */
    float *shared_a, *shared_b, *partial, *carried; /* in scratch */
};

/* Upper limits on the blocking, where 0 follows the cache sizes, and whether to pack an operand once for all
 * the blocks that read it, where -1 decides by their number. None of them changes a result's bits. */
struct gemm_tuning {
    int rows, cols, depth;
    int share_a, share_b;
};

enum {
    GEMM_MAX_BLOCK_ROWS = 512,
    GEMM_MAX_BLOCK_COLS = 1024,
    GEMM_MAX_STEP = 1024,
    GEMM_MAX_MULTI_STEP = 512,
    GEMM_COMBINED_AT = CPU_WORKSPACE_SIZE / 4 * 3, /* where a tile combines the block that it packs next */
};

/* Fills in the blocking and the counts of a job that has its problem and kernels. A streaming job has at most
 * GEMM_INVARIANT_ROWS rows in each product, and an order of summation that does not depend on them. */
void gemm_job_divide(struct gemm_job *job, bool streaming, const struct cpu_device *cpu,
                     const struct gemm_tuning *tuning);

void gemm_job_run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace);
int64_t gemm_job_stage_end(const struct cpu_launch *launch, int64_t tile);

/* Whether sums wait in `carried` between waves. */
static inline bool gemm_job_carries(const struct gemm_job *job) {
    return job->waves_per_split > 1 || (job->splits > 1 && !job->problem.skip_reduce);
}

/* How many blocks of sums are in `partial`. */
static inline int64_t gemm_job_partials(const struct gemm_job *job) {
    return job->wave > 1 ? job->wave * job->block_tiles : 0;
}

/* Where each of a round's stages ends, in tiles from its start. */
struct gemm_stages {
    int64_t packing, summing, adding;
};

static inline struct gemm_stages gemm_job_stages(const struct gemm_job *job) {
    int64_t packing = job->wave * (job->a_tiles + job->b_tiles),
            summing = packing + job->wave * job->block_tiles;
    return (struct gemm_stages){packing, summing, summing + (job->wave > 1 ? job->block_tiles : 0)};
}

#endif
