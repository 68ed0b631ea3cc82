/* A GEMM cut into tiles.
 *
 * The output is cut into blocks, and k into slabs, so that a tile (one block over one slab) is short for any
 * shape. Blocks are gathered into groups, which bound the scratch memory. A round takes one group through one
 * slab in two stages: tiles that pack the operands which several blocks read, then a tile for each block.
 * Between the slabs of a group, its sums wait in scratch. */
#ifndef KILN_KERNELS_CPU_GEMM_JOB_H
#define KILN_KERNELS_CPU_GEMM_JOB_H

#include "kernels/cpu/device.h"
#include "kernels/cpu/gemm/kernels.h"
#include "kernels/cpu/launch.h"

enum gemm_method {
    METHOD_OUTER,
    METHOD_AXPY,
    METHOD_DOT
};

/* Counts along the batch, m and n. */
struct grid {
    int64_t batch, m, n;
};

struct gemm_job {
    struct cpu_launch base;
    struct gemm_problem problem;
    const struct gemm_kernels *kernels;
    enum gemm_method method;

    int64_t splits, split_length, slabs_per_split, slab_length;
    int64_t step_length, steps_per_slab; /* a step is as much of k as stays in cache */
    int64_t block_rows, block_cols;
    struct grid group;  /* blocks in a group */
    struct grid groups; /* groups in the output */
    bool share_a, share_b;

    int64_t a_size, b_size, sums_stride, sums_size; /* floats, for one block and step */
    int64_t a_tiles, b_tiles, block_tiles;          /* in a round */
    float *shared_a, *shared_b, *carried;           /* in scratch */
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
};

/* Fills in the blocking and the counts of a job that has its problem and kernels. A streaming job has at most
 * GEMM_INVARIANT_ROWS rows in each product, and an order of summation that does not depend on them. */
void gemm_job_divide(struct gemm_job *job, bool streaming, const struct cpu_device *cpu,
                     const struct gemm_tuning *tuning);

void gemm_job_run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace);
int64_t gemm_job_stage_end(const struct cpu_launch *launch, int64_t tile);

/* Whether sums wait in `carried` between slabs. */
static inline bool gemm_job_carries(const struct gemm_job *job) {
    return job->slabs_per_split > 1 || (job->splits > 1 && !job->problem.skip_reduce);
}

#endif
