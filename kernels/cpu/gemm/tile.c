/* Runs one tile of a job: finds its place, and feeds the kernels. */
#include <string.h>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/gemm/job.h"
#include "kernels/cpu/memory.h"
#include "protocol/dtype.h"

struct round {
    struct grid origin; /* its first block */
    int64_t split, k, depth;
    bool is_first, is_last; /* of the slabs that add up to one output */
};

/* A block, which is empty when a count is not positive. */
struct place {
    int64_t batch, row, col, rows, cols;
};

/* Removes and returns the lowest digit of a mixed-radix number. */
static int64_t take_digit(int64_t *number, int64_t radix) {
    if (*number == 0 || radix == 1)
        return 0;
    int64_t digit = *number % radix;
    *number /= radix;
    return digit;
}

static struct grid take_grid(int64_t *number, struct grid radix) {
    struct grid digits;
    digits.n = take_digit(number, radix.n);
    digits.m = take_digit(number, radix.m);
    digits.batch = take_digit(number, radix.batch);
    return digits;
}

static struct round find_round(const struct gemm_job *job, int64_t index) {
    int64_t slab = take_digit(&index, job->slabs_per_split), split = take_digit(&index, job->splits);
    struct grid group = take_grid(&index, job->groups);
    int64_t k = split * job->split_length + slab * job->slab_length;
    int64_t end = smaller((split + 1) * job->split_length, job->problem.k);
    bool apart = job->problem.skip_reduce;
    return (struct round){
        .origin = {group.batch * job->group.batch, group.m * job->group.m, group.n * job->group.n},
        .split = split,
        .k = k,
        .depth = clamp(end - k, 0, job->slab_length),
        .is_first = slab == 0 && (apart || split == 0),
        .is_last = slab == job->slabs_per_split - 1 && (apart || split == job->splits - 1),
    };
}

static struct place find_place(const struct gemm_job *job, const struct round *round, struct grid block) {
    const struct gemm_problem *p = &job->problem;
    int64_t m = p->live_rows ? clamp(*(const int32_t *)memory_at(p->live_rows), 0, p->m) : p->m;
    struct place place = {.batch = round->origin.batch + block.batch,
                          .row = (round->origin.m + block.m) * job->block_rows,
                          .col = (round->origin.n + block.n) * job->block_cols};
    if (place.batch < p->batch) {
        place.rows = smaller(m - place.row, job->block_rows);
        place.cols = smaller(p->n - place.col, job->block_cols);
    }
    return place;
}

static struct block find_block(const struct gemm_problem *p, const struct gemm_matrix *matrix, int64_t batch,
                               int64_t row, int64_t col) {
    if (matrix->dtype == KILN_DTYPE_NONE)
        return (struct block){0};
    int64_t size = dtype_size(matrix->dtype), offset = row * matrix->row_stride + col * matrix->col_stride;
    for (int axis = p->batch_rank - 1; axis >= 0; axis--)
        offset += take_digit(&batch, p->batch_shape[axis]) * matrix->batch_strides[axis];
    return (struct block){memory_at(matrix->address + (uint64_t)(offset * size)), matrix->row_stride * size,
                          matrix->col_stride * size, matrix->dtype};
}

static int64_t step_depth(const struct gemm_job *job, const struct round *round, int64_t step) {
    return smaller(round->depth - step * job->step_length, job->step_length);
}

static struct block b_block(const struct gemm_job *job, const struct round *round, const struct place *place,
                            int64_t step) {
    return find_block(&job->problem, &job->problem.b, place->batch, round->k + step * job->step_length,
                      place->col);
}

static void pack_a(const struct gemm_job *job, const struct round *round, const struct place *place,
                   int64_t step, float *to) {
    const struct gemm_problem *p = &job->problem;
    struct block a = find_block(p, &p->a, place->batch, place->row, round->k + step * job->step_length);
    (job->method == METHOD_DOT ? job->kernels->pack_a_dot : job->kernels->pack_a_outer)(
        to, &a, place->rows, step_depth(job, round, step), p->b.dtype);
}

static void pack_b(const struct gemm_job *job, const struct round *round, const struct place *place,
                   int64_t step, float *to) {
    struct block b = b_block(job, round, place, step);
    job->kernels->pack_b(to, &b, step_depth(job, round, step), place->cols);
}

static void run_pack_tile(const struct gemm_job *job, const struct round *round, int64_t tile) {
    bool is_a = tile < job->a_tiles;
    int64_t slot = is_a ? tile : tile - job->a_tiles, digits = slot;
    int64_t step = take_digit(&digits, job->steps_per_slab);
    struct grid radix = {job->group.batch, is_a ? job->group.m : 1, is_a ? 1 : job->group.n};
    struct place place = find_place(job, round, take_grid(&digits, radix));
    if (place.rows <= 0 || place.cols <= 0 || step_depth(job, round, step) <= 0)
        return;
    if (is_a)
        pack_a(job, round, &place, step, job->shared_a + slot * job->a_size);
    else
        pack_b(job, round, &place, step, job->shared_b + slot * job->b_size);
}

/* Leaves the block's sums over the round's slab at the start of the workspace. */
static void sum_slab(const struct gemm_job *job, const struct round *round, struct grid block,
                     const struct place *place, float *workspace) {
    float *own_a = workspace + job->sums_size, *own_b = own_a + (job->share_a ? 0 : job->a_size);
    int64_t a_slot = (block.batch * job->group.m + block.m) * job->steps_per_slab;
    int64_t b_slot = (block.batch * job->group.n + block.n) * job->steps_per_slab;
    struct product product = {.rows = place->rows,
                              .cols = place->cols,
                              .sums = workspace,
                              .sums_stride = job->sums_stride,
                              .a = own_a,
                              .packed_b = own_b};
    for (int64_t step = 0; (product.depth = step_depth(job, round, step)) > 0; step++) {
        bool has_next = step_depth(job, round, step + 1) > 0;
        product.accumulate = step > 0;
        if (job->share_a) {
            product.a = job->shared_a + (a_slot + step) * job->a_size;
            product.next_a = has_next ? product.a + job->a_size : NULL;
        } else {
            pack_a(job, round, place, step, own_a);
        }
        if (job->method != METHOD_OUTER) {
            product.b = b_block(job, round, place, step);
            (job->method == METHOD_DOT ? job->kernels->dot : job->kernels->axpy)(&product);
            continue;
        }
        if (job->share_b) {
            product.packed_b = job->shared_b + (b_slot + step) * job->b_size;
            product.next_b = has_next ? product.packed_b + job->b_size : NULL;
        } else {
            pack_b(job, round, place, step, own_b);
        }
        job->kernels->outer(&product);
    }
}

static void add_carried(const struct gemm_job *job, const struct place *place, float *sums,
                        const float *carried) {
    struct block block = {(char *)sums, job->sums_stride * (int64_t)sizeof(float), sizeof(float), KILN_F32};
    job->kernels->finish(&(struct epilogue){.rows = place->rows,
                                            .cols = place->cols,
                                            .sums = carried,
                                            .sums_stride = job->sums_stride,
                                            .alpha = 1,
                                            .bias = block,
                                            .out = block});
}

static void write_output(const struct gemm_job *job, const struct round *round, const struct place *place,
                         const float *sums) {
    const struct gemm_problem *p = &job->problem;
    struct epilogue epilogue = {
        .rows = place->rows,
        .cols = place->cols,
        .sums = sums,
        .sums_stride = job->sums_stride,
        .alpha = p->alpha,
        .beta = p->beta,
        .act = (enum activation)p->act,
        .c = find_block(p, &p->c, place->batch, place->row, place->col),
        .bias = find_block(p, &p->bias, place->batch, place->row, place->col),
        .out = find_block(p, &p->out, place->batch, place->row, place->col),
    };
    if (p->skip_reduce)
        epilogue.out.data += round->split * p->split_stride * (int64_t)sizeof(float);
    job->kernels->finish(&epilogue);
}

static void run_block_tile(const struct gemm_job *job, const struct round *round, int64_t tile, float *sums) {
    int64_t digits = tile;
    struct grid block = take_grid(&digits, job->group);
    struct place place = find_place(job, round, block);
    if (place.rows <= 0 || place.cols <= 0)
        return;
    size_t bytes = (size_t)(place.rows * job->sums_stride) * sizeof(float);
    if (round->depth > 0)
        sum_slab(job, round, block, &place, sums);
    else
        memset(sums, 0, bytes);
    if (!round->is_first)
        add_carried(job, &place, sums, job->carried + tile * job->sums_size);
    if (round->is_last)
        write_output(job, round, &place, sums);
    else
        memcpy(job->carried + tile * job->sums_size, sums, bytes);
}

void gemm_job_run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct gemm_job *job = (const struct gemm_job *)launch;
    int64_t pack_tiles = job->a_tiles + job->b_tiles;
    int64_t in_round = take_digit(&tile, pack_tiles + job->block_tiles);
    struct round round = find_round(job, tile);
    if (in_round < pack_tiles)
        run_pack_tile(job, &round, in_round);
    else
        run_block_tile(job, &round, in_round - pack_tiles, workspace);
}

int64_t gemm_job_stage_end(const struct cpu_launch *launch, int64_t tile) {
    const struct gemm_job *job = (const struct gemm_job *)launch;
    int64_t pack_tiles = job->a_tiles + job->b_tiles, round_tiles = pack_tiles + job->block_tiles;
    if (pack_tiles == 0 && !gemm_job_carries(job))
        return launch->tiles;
    int64_t in_round = tile % round_tiles;
    return tile - in_round + (in_round < pack_tiles ? pack_tiles : round_tiles);
}
