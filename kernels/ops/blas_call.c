#include "kernels/ops/blas_call.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"

enum {
    MATRIX_COUNT = 5
};

#define MATRICES(problem)                                                                                    \
    { &(problem)->a, &(problem)->b, &(problem)->c, &(problem)->bias, &(problem)->out }

#define SWAP(x, y)                                                                                           \
    do {                                                                                                     \
        __typeof__(x) kept = (x);                                                                            \
        (x) = (y);                                                                                           \
        (y) = kept;                                                                                          \
    } while (0)

static const struct gemm_matrix ABSENT;

void blas_transpose_elements(struct gemm_problem *problem) {
    struct gemm_matrix *matrices[] = MATRICES(problem);
    for (int i = 0; i < MATRIX_COUNT; i++)
        SWAP(matrices[i]->row_stride, matrices[i]->col_stride);
    SWAP(problem->m, problem->n);
}

void blas_transpose(struct blas_problem *problem) {
    blas_transpose_elements(&problem->gemm);
    SWAP(problem->gemm.a, problem->gemm.b);
    SWAP(problem->conjugate_a, problem->conjugate_b);
}

bool blas_lies_by_rows(const struct gemm_problem *problem) {
    if (problem->m == 1 || problem->n == 1)
        return (problem->m == 1) == (problem->out.row_stride + problem->out.col_stride == 1);
    return llabs(problem->out.col_stride) < llabs(problem->out.row_stride);
}

void blas_orient(struct blas_problem *problem) {
    struct gemm_problem *gemm = &problem->gemm;
    struct gemm_matrix *matrices[] = MATRICES(gemm);
    if (blas_lies_by_rows(gemm))
        blas_transpose(problem);
    for (int axis = 0, last = gemm->batch_rank - 1; axis < last; axis++) {
        if (gemm->batch_shape[axis] <= gemm->batch_shape[last])
            continue;
        SWAP(gemm->batch_shape[axis], gemm->batch_shape[last]);
        for (int i = 0; i < MATRIX_COUNT; i++)
            SWAP(matrices[i]->batch_strides[axis], matrices[i]->batch_strides[last]);
    }
}

/* Of lines that are contiguous and do not overlap; otherwise 0. */
static int32_t pitch_of(int32_t length, int64_t stride, int32_t lines, int64_t line_stride) {
    if (length > 1 && stride != 1)
        return 0;
    if (lines == 1)
        return length;
    return line_stride >= length && line_stride <= INT32_MAX ? (int32_t)line_stride : 0;
}

/* Its pitch is 0 where BLAS cannot take it. BLAS conjugates only what it transposes. */
static struct blas_operand operand_of(const struct gemm_problem *problem, const struct gemm_matrix *matrix,
                                      int32_t rows, int32_t cols, bool conjugate) {
    struct blas_operand operand = {
        .address = matrix->address,
        .batch_stride = problem->batch_rank ? matrix->batch_strides[problem->batch_rank - 1] : 0};
    if (operand.batch_stride < 0)
        return operand;
    operand.pitch = conjugate ? 0 : pitch_of(rows, matrix->row_stride, cols, matrix->col_stride);
    if (operand.pitch)
        return operand;
    operand.op = conjugate ? BLAS_ADJOINT : BLAS_TRANSPOSED;
    operand.pitch = pitch_of(cols, matrix->col_stride, rows, matrix->row_stride);
    return operand;
}

static union blas_scalar scalar_of(struct blas_number number, kiln_dtype dtype) {
    if (dtype == KILN_F32 || dtype == KILN_C64)
        return (union blas_scalar){.floats = {(float)number.re, (float)number.im}};
    return (union blas_scalar){.doubles = {number.re, number.im}};
}

struct blas_call blas_call_of(const struct blas_problem *problem) {
    const struct gemm_problem *gemm = &problem->gemm;
    return (struct blas_call){
        .dtype = gemm->b.dtype,
        .m = gemm->m,
        .n = gemm->n,
        .k = gemm->k,
        .batch = gemm->batch_rank ? gemm->batch_shape[gemm->batch_rank - 1] : 1,
        .alpha = scalar_of(problem->alpha, gemm->b.dtype),
        .beta = scalar_of(gemm->c.dtype ? problem->beta : (struct blas_number){0, 0}, gemm->b.dtype),
        .a = operand_of(gemm, &gemm->a, gemm->m, gemm->k, problem->conjugate_a),
        .b = operand_of(gemm, &gemm->b, gemm->k, gemm->n, problem->conjugate_b),
        .out = operand_of(gemm, &gemm->out, gemm->m, gemm->n, false),
    };
}

bool blas_takes_a(const struct blas_problem *problem) {
    return blas_call_of(problem).a.pitch != 0;
}

bool blas_takes_b(const struct blas_problem *problem) {
    return blas_call_of(problem).b.pitch != 0;
}

bool blas_takes_out(const struct blas_problem *problem) {
    struct blas_call call = blas_call_of(problem);
    return call.out.pitch && call.out.op == BLAS_PLAIN && problem->gemm.out.dtype == call.dtype;
}

bool blas_defer_epilogue(struct blas_problem *product, const struct gemm_matrix *elsewhere,
                         struct blas_problem *rest) {
    struct gemm_problem *gemm = &product->gemm;
    *rest = *product;
    if (elsewhere)
        gemm->out = *elsewhere;
    rest->gemm.a = gemm->out;
    if (memcmp(&gemm->c, &gemm->out, sizeof gemm->c) == 0)
        rest->gemm.c = ABSENT;
    else
        gemm->c = ABSENT;
    gemm->bias = ABSENT;
    gemm->act = ACT_NONE;
    return elsewhere || rest->gemm.c.dtype || rest->gemm.bias.dtype || rest->gemm.act != ACT_NONE;
}

static void move(struct gemm_matrix *matrix, int64_t elements) {
    matrix->address += (uint64_t)(elements * dtype_size(matrix->dtype));
}

struct blas_problem blas_layer(const struct blas_problem *problem, int32_t first, int32_t depth) {
    struct blas_problem layer = *problem;
    struct gemm_problem *gemm = &layer.gemm;
    gemm->k = (int32_t)smaller(depth, gemm->k - first);
    move(&gemm->a, first * gemm->a.col_stride);
    move(&gemm->b, first * gemm->b.row_stride);
    if (first + gemm->k < problem->gemm.k)
        gemm->act = ACT_NONE;
    if (first > 0) {
        gemm->c = gemm->out;
        gemm->bias = ABSENT;
        layer.beta = (struct blas_number){1, 0};
    }
    return layer;
}

int64_t blas_layer_size(const struct gemm_problem *problem, struct blas_cut cut) {
    int64_t last = problem->batch_rank ? problem->batch_shape[problem->batch_rank - 1] : 1;
    return problem->batch / last * divide_up(last, cut.matrices) * divide_up(problem->m, cut.rows) *
           divide_up(problem->n, cut.cols);
}

int64_t blas_piece_count(const struct gemm_problem *problem, struct blas_cut cut) {
    return blas_layer_size(problem, cut) * larger(divide_up(problem->k, cut.depth), 1);
}

/* Takes a part of `length` from an axis, as the index's lowest digit says. Gives its start, and leaves its
 * size. */
static int64_t take_part(int64_t *index, int32_t *size, int32_t length) {
    int64_t parts = divide_up(*size, length), first = *index % parts * length;
    *index /= parts;
    *size = (int32_t)smaller(length, *size - first);
    return first;
}

static void take_matrices(struct gemm_problem *gemm, int64_t index, int32_t count) {
    struct gemm_matrix *matrices[] = MATRICES(gemm);
    int last = gemm->batch_rank - 1;
    for (int axis = last; axis >= 0; axis--) {
        int64_t first = take_part(&index, &gemm->batch_shape[axis], axis == last ? count : 1);
        for (int i = 0; i < MATRIX_COUNT; i++)
            move(matrices[i], first * matrices[i]->batch_strides[axis]);
    }
    gemm->batch = last < 0 ? 1 : gemm->batch_shape[last];
    gemm->batch_rank = gemm->batch > 1;
    gemm->batch_shape[0] = (int32_t)gemm->batch;
    for (int i = 0; last > 0 && i < MATRIX_COUNT; i++)
        matrices[i]->batch_strides[0] = matrices[i]->batch_strides[last];
}

struct blas_problem blas_piece(const struct blas_problem *problem, struct blas_cut cut, int64_t index) {
    int64_t layer_size = blas_layer_size(&problem->gemm, cut);
    struct blas_problem piece = blas_layer(problem, (int32_t)(index / layer_size * cut.depth), cut.depth);
    struct gemm_problem *gemm = &piece.gemm;
    struct gemm_matrix *matrices[] = MATRICES(gemm);
    index %= layer_size;
    int64_t row = take_part(&index, &gemm->m, cut.rows), col = take_part(&index, &gemm->n, cut.cols);
    for (int i = 0; i < MATRIX_COUNT; i++)
        move(matrices[i], (matrices[i] == &gemm->b ? 0 : row * matrices[i]->row_stride) +
                              (matrices[i] == &gemm->a ? 0 : col * matrices[i]->col_stride));
    take_matrices(gemm, index, cut.matrices);
    return piece;
}
