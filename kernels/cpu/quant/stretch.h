/* A stretch of k in one matrix of a quantized operand, whose rows are opened for the kernels. */
#ifndef KILN_KERNELS_CPU_QUANT_STRETCH_H
#define KILN_KERNELS_CPU_QUANT_STRETCH_H

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/quant/kernels.h"
#include "kernels/ops/quant_gemm_problem.h"

/* Takes `size` bytes, aligned to a cache line, from the rest of a tile's workspace. */
static inline void *carve(char **workspace, int64_t size) {
    void *taken = *workspace;
    *workspace += round_up(size, 64);
    return taken;
}

static inline float *carve_floats(char **workspace, int64_t count) {
    return carve(workspace, count * (int64_t)sizeof(float));
}

struct stretch {
    const struct quant_kernels *kernels;
    const struct quant_factor *factor;
    int64_t group, k, depth;
    int64_t first_block, blocks;
    int32_t block, phase;
};

/* `depth` is at least 1, and `k` a multiple of RUN. */
struct stretch stretch_of(const struct quant_kernels *kernels, const struct quant_factor *factor,
                          int64_t group, int64_t k, int64_t depth);

/* Rows with room for the scales and zeros of this stretch. */
struct coded_row *stretch_carve_rows(const struct stretch *stretch, int64_t count, char **workspace);

static inline struct strip strip_at(const struct quant_view *view, int64_t group, int64_t row, int64_t col) {
    int64_t offset = group * view->group_stride + row * view->row_stride + col * view->col_stride;
    return (struct strip){memory_at(view->address), offset, view->col_stride, view->dtype};
}

struct row_strips {
    struct strip values, scales, zeros;
};

static inline struct row_strips stretch_strips(const struct stretch *s, int64_t row) {
    const struct quant_factor *factor = s->factor;
    const int64_t block_row = factor->block_rows > 1 ? row / factor->block_rows : row;
    return (struct row_strips){strip_at(&factor->values, s->group, row, s->k),
                               strip_at(&factor->scale, s->group, block_row, s->first_block),
                               strip_at(&factor->zero, s->group, block_row, s->first_block)};
}

/* Points `to` at a row of the matrix, and reads its scales and zeros. */
void stretch_open_row(const struct stretch *stretch, int64_t row, struct coded_row *to);

/* Asks for the memory `ahead` bytes past these elements, if they are contiguous. */
void prefetch_codes(const struct coded_row *row, int64_t first, int64_t count, uintptr_t ahead);

/* The values from (row, k) on, when they are plain floats. */
struct block plain_block(const struct quant_view *view, int64_t group, int64_t row, int64_t k);

/* Whether a factor is floats with no scale or zero. */
bool is_plain(const struct quant_factor *factor);

#endif
