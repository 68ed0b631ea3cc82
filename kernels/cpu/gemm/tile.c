/* Runs one tile of a job by feeding the kernels. */
#include <string.h>

#include "kernels/cpu/gemm/place.h"

static int64_t step_depth(const struct gemm_job *job, const struct round *round, int64_t step) {
    return smaller(round->depth - step * job->step_length, job->step_length);
}

static struct block b_block(const struct gemm_job *job, const struct round *round, const struct place *place,
                            int64_t step) {
    return find_block(&job->problem, &job->problem.b, place->batch, round->k + step * job->step_length,
                      place->col);
}

static void combine(const struct gemm_job *job, const struct gemm_terms *terms, struct place place,
                    struct block first, struct block out) {
    struct combining combining = {place.rows, place.cols, terms->count, first, .out = out};
    for (int i = 0; i < terms->count; i++) {
        combining.terms[i] = find_block(&job->problem, &terms->matrices[i], 0, place.row, place.col);
        combining.ops[i] = terms->ops[i];
    }
    job->kernels->combine(&combining);
}

/* A factor's block at `place`, with its other terms. It lies along the same axis as the first. */
static struct block combined(const struct gemm_job *job, const struct gemm_terms *terms, struct place place,
                             struct block first, void *workspace) {
    if (terms->count == 0)
        return first;
    int64_t size = dtype_size(job->problem.b.dtype);
    bool by_columns = lies_by_columns(&first);
    struct block out = {(char *)workspace + GEMM_COMBINED_AT, by_columns ? size : place.cols * size,
                        by_columns ? place.rows * size : size, job->problem.b.dtype};
    combine(job, terms, place, first, out);
    return out;
}

static void pack_a(const struct gemm_job *job, const struct round *round, const struct place *place,
                   int64_t step, float *to, void *workspace) {
    const struct gemm_problem *p = &job->problem;
    int64_t k = round->k + step * job->step_length, depth = step_depth(job, round, step);
    struct block a = find_block(p, &p->a, place->batch, place->row, k);
    if (job->multi)
        a = combined(job, &job->multi->a, (struct place){0, place->row, k, place->rows, depth}, a, workspace);
    job->kernels->pack_a(to, &a, place->rows, depth, job->method, p->b.dtype);
}

static void pack_b(const struct gemm_job *job, const struct round *round, const struct place *place,
                   int64_t step, float *to, void *workspace) {
    int64_t k = round->k + step * job->step_length, depth = step_depth(job, round, step);
    struct block b = b_block(job, round, place, step);
    if (job->multi)
        b = combined(job, &job->multi->b, (struct place){0, k, place->col, depth, place->cols}, b, workspace);
    job->kernels->pack_b(to, &b, depth, place->cols);
}

static void run_packing_tile(const struct gemm_job *job, const struct round *round, int64_t tile,
                             void *workspace) {
    bool is_a = tile < job->a_tiles;
    int64_t slot = is_a ? tile : tile - job->a_tiles, digits = slot;
    int64_t step = take_digit(&digits, job->steps_per_slab);
    struct grid radix = {job->group.batch, is_a ? job->group.m : 1, is_a ? 1 : job->group.n};
    struct place place = find_place(job, round, take_grid(&digits, radix));
    if (is_empty(&place) || step_depth(job, round, step) <= 0)
        return;
    if (is_a)
        pack_a(job, round, &place, step, job->shared_a + (round->in_wave * job->a_tiles + slot) * job->a_size,
               workspace);
    else
        pack_b(job, round, &place, step, job->shared_b + (round->in_wave * job->b_tiles + slot) * job->b_size,
               workspace);
}

/* Leaves the block's sums over the round's slab at the start of the workspace. */
static void sum_slab(const struct gemm_job *job, const struct round *round, struct grid block,
                     const struct place *place, float *workspace) {
    float *own_a = workspace + job->sums_size, *own_b = own_a + (job->share_a ? 0 : job->a_size);
    int64_t a_slot =
        round->in_wave * job->a_tiles + (block.batch * job->group.m + block.m) * job->steps_per_slab;
    int64_t b_slot =
        round->in_wave * job->b_tiles + (block.batch * job->group.n + block.n) * job->steps_per_slab;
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
            pack_a(job, round, place, step, own_a, workspace);
        }
        if (job->method != METHOD_OUTER) {
            product.b = b_block(job, round, place, step);
        } else if (job->share_b) {
            product.packed_b = job->shared_b + (b_slot + step) * job->b_size;
            product.next_b = has_next ? product.packed_b + job->b_size : NULL;
        } else {
            pack_b(job, round, place, step, own_b, workspace);
        }
        job->kernels->multiply[job->method](&product);
    }
}

static struct block sums_block(const struct gemm_job *job, float *sums) {
    return (struct block){(char *)sums, job->sums_stride * (int64_t)sizeof(float), sizeof(float), KILN_F32};
}

static void add_sums(const struct gemm_job *job, const struct place *place, float *sums, const float *more) {
    struct block block = sums_block(job, sums);
    job->kernels->finish(&(struct epilogue){.rows = place->rows,
                                            .cols = place->cols,
                                            .sums = more,
                                            .sums_stride = job->sums_stride,
                                            .alpha = 1,
                                            .bias = block,
                                            .out = block});
}

static void write_output(const struct gemm_job *job, const struct round *round, const struct place *place,
                         float *sums) {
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
    if (job->multi)
        combine(job, &job->multi->d, *place, sums_block(job, sums), epilogue.out);
    else
        job->kernels->finish(&epilogue);
}

static size_t sums_bytes(const struct gemm_job *job, const struct place *place) {
    return (size_t)(place->rows * job->sums_stride) * sizeof(float);
}

static float *partial_sums(const struct gemm_job *job, int64_t in_wave, int64_t tile) {
    return job->partial + (in_wave * job->block_tiles + tile) * job->sums_size;
}

/* `sums` holds the wave's first slab. */
static void end_wave(const struct gemm_job *job, const struct round *round, const struct place *place,
                     int64_t tile, float *sums) {
    if (!round->is_first)
        add_sums(job, place, sums, job->carried + tile * job->sums_size);
    for (int64_t slab = 1; slab < round->slabs; slab++)
        add_sums(job, place, sums, partial_sums(job, slab, tile));
    if (round->is_last)
        write_output(job, round, place, sums);
    else
        memcpy(job->carried + tile * job->sums_size, sums, sums_bytes(job, place));
}

static void run_summing_tile(const struct gemm_job *job, const struct round *round, int64_t tile,
                             float *sums) {
    int64_t digits = tile;
    struct grid block = take_grid(&digits, job->group);
    struct place place = find_place(job, round, block);
    if (is_empty(&place))
        return;
    if (round->depth > 0)
        sum_slab(job, round, block, &place, sums);
    else
        memset(sums, 0, sums_bytes(job, &place));
    if (job->wave > 1)
        memcpy(partial_sums(job, round->in_wave, tile), sums, sums_bytes(job, &place));
    else
        end_wave(job, round, &place, tile, sums);
}

static void run_adding_tile(const struct gemm_job *job, const struct round *round, int64_t tile,
                            float *sums) {
    int64_t digits = tile;
    struct place place = find_place(job, round, take_grid(&digits, job->group));
    if (is_empty(&place))
        return;
    memcpy(sums, partial_sums(job, 0, tile), sums_bytes(job, &place));
    end_wave(job, round, &place, tile, sums);
}

void gemm_job_run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct gemm_job *job = (const struct gemm_job *)launch;
    struct gemm_stages ends = gemm_job_stages(job);
    int64_t in_round = take_digit(&tile, ends.adding);
    struct round round = find_round(job, tile);
    if (in_round < ends.packing)
        run_packing_tile(job, &round, enter_slab(job, &round, in_round, job->a_tiles + job->b_tiles),
                         workspace);
    else if (in_round < ends.summing)
        run_summing_tile(job, &round, enter_slab(job, &round, in_round - ends.packing, job->block_tiles),
                         workspace);
    else
        run_adding_tile(job, &round, in_round - ends.summing, workspace);
}

int64_t gemm_job_stage_end(const struct cpu_launch *launch, int64_t tile) {
    const struct gemm_job *job = (const struct gemm_job *)launch;
    struct gemm_stages ends = gemm_job_stages(job);
    if (ends.adding == job->block_tiles && !gemm_job_carries(job))
        return launch->tiles; /* with nothing in scratch, no round waits for another */
    int64_t in_round = tile % ends.adding, start = tile - in_round;
    if (in_round < ends.packing)
        return start + ends.packing;
    return start + (in_round < ends.summing ? ends.summing : ends.adding);
}
