/* Three ways to sum a block of a quantized product. Each adds in an order that the block's size does not
 * change.
 */
#ifndef KILN_KERNELS_CPU_QUANT_PIECE_H
#define KILN_KERNELS_CPU_QUANT_PIECE_H

#include "kernels/cpu/quant/stretch.h"

enum {
    PACKED_STEP = 256,
    PACKED_MAX_SIDE = 384, /* rows and columns */
};

/* sums[rows, cols] += a[rows, depth] * b[cols, depth]^T, from element `k` of both. */
struct piece {
    const struct quant_kernels *kernels;
    const struct quant_gemm_problem *problem;
    int64_t group, first_row, rows, first_col, cols;
    int64_t k, depth; /* k is a multiple of DOT_CHUNK, and depth at least 1 */
    float *sums;      /* its rows are padded to whole lines */
    int64_t sums_stride;
    char *workspace;
};

/* At most GEMM_INVARIANT_ROWS rows. Reads b once, where it lies, in steps of k whose a should stay in cache.
 */
void piece_stream(const struct piece *piece);
int64_t piece_stream_step(const struct piece *piece, int64_t cached_floats);

/* At most DOT_CHUNK of k. Dequantizes both operands into the panels of the dense kernel. */
void piece_pack(const struct piece *piece);

/* At most FIXED_STEP of k, against blocks. `sums` has room for whole panels of rows. */
void piece_fixed(const struct piece *piece);

/* Which row of a is the piece's row `row`. */
static inline int64_t piece_a_row(const struct piece *piece, int64_t row) {
    const int32_t *a_rows = memory_at(piece->problem->a_rows);
    return a_rows ? a_rows[piece->first_row + row] : piece->first_row + row;
}

/* Where a row lies in a block of a that is packed for `method`, as gemm/kernels.h describes. */
static inline struct lines panel_lines(const struct gemm_kernels *gemm, enum gemm_method method,
                                       float *panels, int64_t row, int64_t depth) {
    int height = gemm->panel_rows[method], panel = (int)row / height;
    return (struct lines){panels + panel * height * round_up(depth, gemm->line) +
                              (row - panel * height) * gemm->line,
                          height * gemm->line};
}

/* b as the dense kernels take it, [depth, cols], when it is plain. */
static inline struct block piece_plain_b(const struct piece *piece, int64_t k) {
    struct block b = plain_block(&piece->problem->b.values, piece->group, piece->first_col, piece->k + k);
    return (struct block){b.data, b.col_stride, b.row_stride, b.dtype};
}

#endif
