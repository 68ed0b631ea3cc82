/* A piece of a product against blocks, by the fixed-point method of block_fixed.h. */
#include "kernels/cpu/quant/piece.h"

/* For a row with an infinity or a NaN, which integers cannot carry. */
static void multiply_floats(const struct piece *piece, const struct block *a, float *sums, char *workspace) {
    const struct gemm_kernels *gemm = piece->kernels->gemm;
    const int64_t size = sizeof(float);
    float *packed = carve_floats(&workspace, gemm->panel_rows[METHOD_DOT] * FIXED_STEP);
    float *expanded = carve_floats(&workspace, FIXED_STEP), *quad = carve_floats(&workspace, gemm->line);
    /* An f32 row is not rounded to bf16, since only its infinities and NaNs matter. */
    gemm->pack_a(packed, a, 1, piece->depth, METHOD_DOT, KILN_F32);
    for (int64_t col = 0; col < piece->cols; col++) {
        const struct coded_row b = {
            .values = strip_at(&piece->problem->b.values, piece->group, piece->first_col + col, piece->k)};
        piece->kernels->expand((struct lines){expanded, gemm->line}, &b, 0, piece->depth);
        gemm->multiply[METHOD_DOT](&(struct product){.rows = 1,
                                                     .cols = 1,
                                                     .depth = piece->depth,
                                                     .sums = quad,
                                                     .sums_stride = gemm->line,
                                                     .a = packed,
                                                     .b = {(char *)expanded, size, 0, KILN_F32}});
        sums[col] += quad[0];
    }
}

void piece_fixed(const struct piece *piece) {
    static const uint16_t ZEROS[BLOCK_LARGE];
    const struct block zeros = {(char *)ZEROS, .dtype = KILN_BF16}; /* the same run throughout */
    const struct quant_view *b = &piece->problem->b.values;
    const struct strip first = strip_at(b, piece->group, piece->first_col, piece->k);
    const int64_t runs = round_up(piece->rows, FIXED_PANEL) * divide_up(piece->depth, BLOCK_LARGE);
    char *workspace = piece->workspace;
    struct block_product product = {.rows = piece->rows,
                                    .cols = piece->cols,
                                    .depth = piece->depth,
                                    .sums = piece->sums,
                                    .sums_stride = piece->sums_stride,
                                    .b = {(char *)first.data + dtype_bytes(b->dtype, first.offset), 0,
                                          dtype_bytes(b->dtype, b->row_stride), b->dtype}};
    product.fixed = carve(&workspace, runs * FIXED_RUN_SIZE);
    for (int64_t row = 0; row < piece->rows; row++) {
        const struct block a = plain_block(&piece->problem->a.values, 0, piece_a_row(piece, row), piece->k);
        if (piece->kernels->fix_row(&product, row, &a))
            continue;
        piece->kernels->fix_row(&product, row, &zeros);
        multiply_floats(piece, &a, piece->sums + row * piece->sums_stride, workspace);
    }
    if (piece->rows % FIXED_PANEL == FIXED_PANEL - 1) /* it runs as a whole panel */
        piece->kernels->fix_row(&product, piece->rows, &zeros);
    piece->kernels->multiply_fixed(&product);
}
