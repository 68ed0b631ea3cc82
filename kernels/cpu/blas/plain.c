/* The kernel for a machine without OpenBLAS, and the element-wise steps of both. All arithmetic is in f64. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/blas/blas.h"
#include "kernels/cpu/memory.h"

static inline struct blas_number load(const struct gemm_matrix *matrix, int64_t row, int64_t col) {
    int64_t at = row * matrix->row_stride + col * matrix->col_stride;
    const double *doubles = memory_at(matrix->address);
    const float *floats = memory_at(matrix->address);
    if (matrix->dtype == KILN_F64)
        return (struct blas_number){doubles[at], 0};
    if (matrix->dtype == KILN_C64)
        return (struct blas_number){floats[2 * at], floats[2 * at + 1]};
    return (struct blas_number){doubles[2 * at], doubles[2 * at + 1]};
}

static inline void store(const struct gemm_matrix *matrix, int64_t row, int64_t col,
                         struct blas_number value) {
    int64_t at = row * matrix->row_stride + col * matrix->col_stride;
    double *doubles = memory_at(matrix->address);
    float *floats = memory_at(matrix->address);
    if (matrix->dtype == KILN_F64) {
        doubles[at] = value.re;
    } else if (matrix->dtype == KILN_C64) {
        floats[2 * at] = (float)value.re;
        floats[2 * at + 1] = (float)value.im;
    } else {
        doubles[2 * at] = value.re;
        doubles[2 * at + 1] = value.im;
    }
}

static void finish_element(const struct blas_problem *problem, int row, int col, struct blas_number value) {
    const struct gemm_problem *gemm = &problem->gemm;
    if (gemm->c.dtype)
        value = blas_plus(value, blas_times(problem->beta, load(&gemm->c, row, col)));
    if (gemm->bias.dtype)
        value = blas_plus(value, load(&gemm->bias, row, col));
    value.re = blas_activate(gemm->act, value.re);
    store(&gemm->out, row, col, value);
}

void cpu_blas_finish(const struct blas_problem *problem) {
    for (int col = 0; col < problem->gemm.n; col++)
        for (int row = 0; row < problem->gemm.m; row++)
            finish_element(problem, row, col, load(&problem->gemm.a, row, col));
}

/* For each CPU_BLAS_LANES rows, their columns one after another. */
struct panels {
    double *re, *im;
};

static struct panels pack(const struct gemm_matrix *matrix, int rows, int depth, bool conjugate,
                          double *room) {
    int64_t padded = round_up(rows, CPU_BLAS_LANES), at = 0;
    struct panels panels = {room, room + padded * depth};
    for (int first = 0; first < rows; first += CPU_BLAS_LANES) {
        for (int k = 0; k < depth; k++) {
            for (int row = first; row < first + CPU_BLAS_LANES; row++, at++) {
                struct blas_number value = row < rows ? load(matrix, row, k) : (struct blas_number){0, 0};
                panels.re[at] = value.re;
                panels.im[at] = conjugate ? -value.im : value.im;
            }
        }
    }
    return panels;
}

/* Adds sign * (a panel times one column of another) to the sums. */
static void add_product(double *restrict sums, double sign, const double *a, const double *b, int64_t depth) {
    double own[CPU_BLAS_LANES] = {0};
    for (int64_t at = 0; at < depth * CPU_BLAS_LANES; at += CPU_BLAS_LANES)
#pragma GCC unroll 8
        for (int lane = 0; lane < CPU_BLAS_LANES; lane++)
            own[lane] += a[at + lane] * b[at];
    for (int lane = 0; lane < CPU_BLAS_LANES; lane++)
        sums[lane] += sign * own[lane];
}

static void multiply_lanes(const struct blas_problem *piece, struct panels a, struct panels b, int row,
                           int col) {
    int64_t depth = piece->gemm.k, in_a = row * depth,
            in_b = (col - col % CPU_BLAS_LANES) * depth + col % CPU_BLAS_LANES;
    double re[CPU_BLAS_LANES] = {0}, im[CPU_BLAS_LANES] = {0};
    add_product(re, 1, a.re + in_a, b.re + in_b, depth);
    if (piece->gemm.out.dtype != KILN_F64) {
        add_product(re, -1, a.im + in_a, b.im + in_b, depth);
        add_product(im, 1, a.re + in_a, b.im + in_b, depth);
        add_product(im, 1, a.im + in_a, b.re + in_b, depth);
    }
    for (int lane = 0; lane < CPU_BLAS_LANES && row + lane < piece->gemm.m; lane++)
        finish_element(piece, row + lane, col,
                       blas_times(piece->alpha, (struct blas_number){re[lane], im[lane]}));
}

void cpu_blas_plainly(struct blas_problem *piece, void *workspace) {
    const struct gemm_problem *gemm = &piece->gemm;
    struct gemm_problem flipped = *gemm;
    blas_transpose_elements(&flipped);
    struct panels a = pack(&gemm->a, gemm->m, gemm->k, piece->conjugate_a, workspace);
    struct panels b = pack(&flipped.b, gemm->n, gemm->k, piece->conjugate_b, a.im + (a.im - a.re));
    for (int row = 0; row < gemm->m; row += CPU_BLAS_LANES)
        for (int col = 0; col < gemm->n; col++)
            multiply_lanes(piece, a, b, row, col);
}
