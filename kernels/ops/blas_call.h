/* From a blas_problem, which here may be in f32 too, to calls in BLAS's terms: column-major matrices with a
 * pitch each, and no epilogue but alpha and beta. */
#ifndef KILN_KERNELS_BLAS_CALL_H
#define KILN_KERNELS_BLAS_CALL_H

#include <stdbool.h>

#include "kernels/ops/blas_problem.h"

enum blas_op {
    BLAS_PLAIN,
    BLAS_TRANSPOSED,
    BLAS_ADJOINT
};

struct blas_operand {
    uint64_t address;
    int64_t batch_stride;
    enum blas_op op;
    int32_t pitch;
};

/* alpha or beta in the call's dtype. */
union blas_scalar {
    _Alignas(16) double doubles[2];
    float floats[2];
};

/* out = alpha * op(a) * op(b) + beta * out, `batch` times. No size is 0. */
struct blas_call {
    kiln_dtype dtype;
    int32_t m, n, k, batch;
    union blas_scalar alpha, beta;
    struct blas_operand a, b, out;
};

/* Swaps m with n, and each matrix's rows with its columns. For element-wise work. */
void blas_transpose_elements(struct gemm_problem *problem);

/* Turns the problem into its transpose, b^T a^T, which has the same effect. */
void blas_transpose(struct blas_problem *problem);

/* Whether neighbours in a row of out lie closer than those in a column. */
bool blas_lies_by_rows(const struct gemm_problem *problem);

/* Restates the problem to suit BLAS: out by columns, and the longest batch axis last. */
void blas_orient(struct blas_problem *problem);

/* Whether BLAS can take that matrix where it lies, along the last batch axis. */
bool blas_takes_a(const struct blas_problem *problem);
bool blas_takes_b(const struct blas_problem *problem);
bool blas_takes_out(const struct blas_problem *problem);

/* Leaves `product` only what BLAS can do, into `elsewhere` unless that is NULL. Says whether anything
 * remains: `rest` is then the element-wise out = act(a + beta * c + bias). */
bool blas_defer_epilogue(struct blas_problem *product, const struct gemm_matrix *elsewhere,
                         struct blas_problem *rest);

/* Of a problem that BLAS takes, with its epilogue deferred and at most one batch axis. */
struct blas_call blas_call_of(const struct blas_problem *problem);

/* The sizes of a problem's pieces, each at least 1. `matrices` counts along the last batch axis. */
struct blas_cut {
    int32_t rows, cols, depth, matrices;
};

/* A layer is the pieces that have the same part of k. */
int64_t blas_layer_size(const struct gemm_problem *problem, struct blas_cut cut);
int64_t blas_piece_count(const struct gemm_problem *problem, struct blas_cut cut);

/* Pieces are numbered layer by layer. Each layer adds to what the one before left in out. */
struct blas_problem blas_piece(const struct blas_problem *problem, struct blas_cut cut, int64_t index);

/* The whole layer that sums `depth` of k from `first` on. */
struct blas_problem blas_layer(const struct blas_problem *problem, int32_t first, int32_t depth);

#endif
