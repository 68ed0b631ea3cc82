/* From a tile's number to its place in a job's operands. */
#ifndef KILN_KERNELS_CPU_GEMM_PLACE_H
#define KILN_KERNELS_CPU_GEMM_PLACE_H

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/gemm/job.h"
#include "kernels/cpu/memory.h"
#include "protocol/dtype.h"

struct round {
    struct grid origin; /* its first block */
    int64_t split, first_slab, slabs;
    bool is_first, is_last; /* of the waves that add up to one output */

    /* The slab of the tile at hand. */
    int64_t in_wave, k, depth;
};

/* A block of the output. */
struct place {
    int64_t batch, row, col, rows, cols;
};

/* Removes and returns the lowest digit of a mixed-radix number. */
static inline int64_t take_digit(int64_t *number, int64_t radix) {
    if (*number == 0 || radix == 1)
        return 0;
    int64_t digit = *number % radix;
    *number /= radix;
    return digit;
}

static inline struct grid take_grid(int64_t *number, struct grid radix) {
    struct grid digits;
    digits.n = take_digit(number, radix.n);
    digits.m = take_digit(number, radix.m);
    digits.batch = take_digit(number, radix.batch);
    return digits;
}

static inline struct round find_round(const struct gemm_job *job, int64_t index) {
    int64_t wave = take_digit(&index, job->waves_per_split), split = take_digit(&index, job->splits);
    struct grid group = take_grid(&index, job->groups);
    bool apart = job->problem.skip_reduce;
    return (struct round){
        .origin = {group.batch * job->group.batch, group.m * job->group.m, group.n * job->group.n},
        .split = split,
        .first_slab = wave * job->wave,
        .slabs = smaller(job->slabs_per_split - wave * job->wave, job->wave),
        .is_first = wave == 0 && (apart || split == 0),
        .is_last = wave == job->waves_per_split - 1 && (apart || split == job->splits - 1),
    };
}

/* Takes a tile of a stage with `per_slab` tiles for each slab, and returns its number among those. */
static inline int64_t enter_slab(const struct gemm_job *job, struct round *round, int64_t tile,
                                 int64_t per_slab) {
    int64_t in_slab = take_digit(&tile, per_slab);
    int64_t end = smaller((round->split + 1) * job->split_length, job->problem.k);
    round->in_wave = tile;
    round->k = round->split * job->split_length + (round->first_slab + tile) * job->slab_length;
    round->depth = clamp(end - round->k, 0, job->slab_length);
    return in_slab;
}

static inline struct place find_place(const struct gemm_job *job, const struct round *round,
                                      struct grid block) {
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

/* Past an edge of the output, or past its live rows. */
static inline bool is_empty(const struct place *place) {
    return place->rows <= 0 || place->cols <= 0;
}

static inline struct block find_block(const struct gemm_problem *p, const struct gemm_matrix *matrix,
                                      int64_t batch, int64_t row, int64_t col) {
    if (matrix->dtype == KILN_DTYPE_NONE)
        return (struct block){0};
    int64_t size = dtype_size(matrix->dtype), offset = row * matrix->row_stride + col * matrix->col_stride;
    for (int axis = p->batch_rank - 1; axis >= 0; axis--)
        offset += take_digit(&batch, p->batch_shape[axis]) * matrix->batch_strides[axis];
    return (struct block){memory_at(matrix->address + (uint64_t)(offset * size)), matrix->row_stride * size,
                          matrix->col_stride * size, matrix->dtype};
}

#endif
