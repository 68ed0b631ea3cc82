/* Many rows: a step of k at a time, both operands become f32 panels for the dense micro-kernel. */
#include "kernels/cpu/quant/piece.h"

static void pack_coded_b(const struct piece *piece, const struct coded_row *b, int64_t k, int64_t depth,
                         float *expanded, float *packed) {
    const struct gemm_kernels *gemm = piece->kernels->gemm;
    const int64_t pitch = PACKED_STEP + gemm->line, size = sizeof(float);
    const struct block from = {(char *)expanded, size, pitch * size, KILN_F32};
    for (int64_t col = 0; col < piece->cols; col += gemm->line) {
        int64_t count = smaller(piece->cols - col, gemm->line);
        for (int64_t i = 0; i < count; i++) {
            if (col + i + gemm->line < piece->cols)
                prefetch_codes(&b[col + i + gemm->line], k, depth, 0);
            piece->kernels->expand((struct lines){expanded + i * pitch, gemm->line}, &b[col + i], k, depth);
        }
        gemm->pack_b(packed + col * depth, &from, depth, count);
    }
}

void piece_pack(const struct piece *piece) {
    const struct quant_gemm_problem *p = piece->problem;
    const struct gemm_kernels *gemm = piece->kernels->gemm;
    const struct stretch of_a = stretch_of(piece->kernels, &p->a, 0, piece->k, piece->depth);
    const struct stretch of_b = stretch_of(piece->kernels, &p->b, piece->group, piece->k, piece->depth);
    char *workspace = piece->workspace;
    float *packed_a =
        carve_floats(&workspace, round_up(piece->rows, gemm->panel_rows[METHOD_OUTER]) * PACKED_STEP);
    float *packed_b = carve_floats(&workspace, round_up(piece->cols, gemm->line) * PACKED_STEP);
    float *expanded = carve_floats(&workspace, gemm->line * (PACKED_STEP + gemm->line));
    struct coded_row *a = stretch_carve_rows(&of_a, piece->rows, &workspace);
    struct coded_row *b = is_plain(&p->b) ? NULL : stretch_carve_rows(&of_b, piece->cols, &workspace);
    for (int64_t row = 0; row < piece->rows; row++)
        stretch_open_row(&of_a, piece_a_row(piece, row), &a[row]);
    for (int64_t col = 0; b && col < piece->cols; col++)
        stretch_open_row(&of_b, piece->first_col + col, &b[col]);

    for (int64_t k = 0; k < piece->depth; k += PACKED_STEP) {
        const int64_t depth = smaller(piece->depth - k, PACKED_STEP);
        for (int64_t row = 0; row < piece->rows; row++) {
            if (row + QUAD < piece->rows)
                prefetch_codes(&a[row + QUAD], k, depth, 0);
            piece->kernels->expand(panel_lines(gemm, METHOD_OUTER, packed_a, row, depth), &a[row], k, depth);
        }
        if (b) {
            pack_coded_b(piece, b, k, depth, expanded, packed_b);
        } else {
            struct block plain = piece_plain_b(piece, k);
            gemm->pack_b(packed_b, &plain, depth, piece->cols);
        }
        gemm->multiply[METHOD_OUTER](&(struct product){.rows = piece->rows,
                                                       .cols = piece->cols,
                                                       .depth = depth,
                                                       .sums = piece->sums,
                                                       .sums_stride = piece->sums_stride,
                                                       .accumulate = true,
                                                       .a = packed_a,
                                                       .packed_b = packed_b});
    }
}
