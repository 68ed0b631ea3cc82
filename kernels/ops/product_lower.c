/* From a product to a gemm_problem with as few axes as the strides allow. */
#include "kernels/ops/product.h"

#include <string.h>

#include "kernels/ops/blas_problem.h"
#include "kernels/ops/family.h"
#include "protocol/dtype.h"

enum {
    A,
    B,
    C,
    BIAS,
    OUT,
    MATRIX_COUNT
};

struct axis {
    int64_t size;
    int64_t strides[MATRIX_COUNT];
};

struct axes {
    struct axis m, n, k;
    struct axis batch[GEMM_MAX_BATCH_RANK];
    int batch_rank;
};

/* The stride of the axis that is `back` places from the end, or 0 where it is never taken. */
static int64_t stride_from_end(const struct tensor *tensor, int back) {
    if (!tensor_present(tensor) || tensor_elements(tensor) == 0)
        return 0;
    return tensor_broadcast_stride(tensor, back, 0);
}

static struct axis result_axis(const struct tensor *const *tensors, int back) {
    struct axis axis = {.size = tensors[OUT]->shape[tensors[OUT]->rank - back]};
    for (int i = C; i <= OUT; i++)
        axis.strides[i] = stride_from_end(tensors[i], back);
    return axis;
}

static struct axes gather_axes(const struct product *product, const struct tensor *const *tensors) {
    const struct tensor *a = tensors[A], *b = tensors[B];
    struct axes axes = {.m.size = 1, .n.size = 1};
    int matrix_axes = 0, a_inner = 1, b_inner = 1;
    if (b->rank > 1) {
        b_inner = product->b.transposed ? 1 : 2;
        axes.n = result_axis(tensors, ++matrix_axes);
        axes.n.strides[B] = stride_from_end(b, 3 - b_inner);
    }
    if (a->rank > 1) {
        a_inner = product->a.transposed ? 2 : 1;
        axes.m = result_axis(tensors, ++matrix_axes);
        axes.m.strides[A] = stride_from_end(a, 3 - a_inner);
    }
    axes.k = (struct axis){a->shape[a->rank - a_inner],
                           {[A] = stride_from_end(a, a_inner), [B] = stride_from_end(b, b_inner)}};
    for (int back = tensors[OUT]->rank - product->skip_reduce - matrix_axes; back > 0; back--) {
        struct axis axis = result_axis(tensors, matrix_axes + back);
        axis.strides[A] = stride_from_end(a, 2 + back);
        axis.strides[B] = stride_from_end(b, 2 + back);
        if (axis.size > 1)
            axes.batch[axes.batch_rank++] = axis;
    }
    return axes;
}

/* Whether one step along `outer` is, in every matrix, one step past the end of `inner`. */
static bool continues(const struct axis *outer, const struct axis *inner) {
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (outer->strides[i] != (__int128)inner->strides[i] * inner->size)
            return false;
    return true;
}

static bool absorb(struct axis *host, const struct axis *other) {
    int64_t size = host->size * other->size;
    if (size > TENSOR_MAX_DIM)
        return false;
    if (host->size == 1 || continues(host, other))
        *host = *other;
    else if (!continues(other, host))
        return false;
    host->size = size;
    return true;
}

/* The products of a batch are independent, so their order is free and any two axes may merge. */
static bool merge_one_axis(struct axes *axes) {
    for (int i = axes->batch_rank - 1; i >= 0; i--) {
        struct axis *axis = &axes->batch[i];
        bool merged = axis->strides[B] == 0 && absorb(&axes->m, axis);
        for (int host = i - 1; !merged && host >= 0; host--)
            merged = absorb(&axes->batch[host], axis);
        if (merged) {
            memmove(axis, axis + 1, (size_t)(--axes->batch_rank - i) * sizeof *axis);
            return true;
        }
    }
    return false;
}

static struct gemm_matrix matrix_of(const struct tensor *const *tensors, const struct axes *axes, int which) {
    struct gemm_matrix matrix = {
        .address = tensors[which]->address,
        .row_stride = (which == B ? &axes->k : &axes->m)->strides[which],
        .col_stride = (which == A ? &axes->k : &axes->n)->strides[which],
        .dtype = tensors[which]->dtype,
        .is_weights = tensors[which]->is_weights,
    };
    for (int i = 0; i < axes->batch_rank; i++)
        matrix.batch_strides[i] = axes->batch[i].strides[which];
    return matrix;
}

struct gemm_problem product_problem(const struct product *product) {
    static const struct tensor ABSENT;
    bool reads_c =
        dtype_in(product->out->dtype, DTYPES_BLAS) ? product_reads_c(product) : (float)product->beta != 0;
    const struct tensor *tensors[MATRIX_COUNT] = {
        product->a.tensor, product->b.tensor, reads_c ? product->c : &ABSENT, product->bias, product->out};
    struct axes axes = gather_axes(product, tensors);
    while (merge_one_axis(&axes)) {
    }
    struct gemm_problem problem = {
        .m = (int32_t)axes.m.size,
        .n = (int32_t)axes.n.size,
        .k = (int32_t)axes.k.size,
        .batch_rank = axes.batch_rank,
        .batch = 1,
        .act = product->act,
        .alpha = (float)product->alpha,
        .beta = (float)product->beta,
        .split_k = product->split_k,
        .skip_reduce = product->skip_reduce,
        .split_stride = product->skip_reduce ? stride_from_end(product->out, product->out->rank) : 0,
        .a = matrix_of(tensors, &axes, A),
        .b = matrix_of(tensors, &axes, B),
        .c = matrix_of(tensors, &axes, C),
        .bias = matrix_of(tensors, &axes, BIAS),
        .out = matrix_of(tensors, &axes, OUT),
    };
    for (int i = 0; i < axes.batch_rank; i++) {
        problem.batch_shape[i] = (int32_t)axes.batch[i].size;
        problem.batch *= axes.batch[i].size;
    }
    return problem;
}

bool product_solve(const struct product *product, struct planner *planner, struct error *error) {
    kiln_dtype dtype = product->out->dtype;
    if (tensor_elements(product->out) == 0)
        return true;
    struct gemm_problem problem = product_problem(product);
    if (!dtype_in(dtype, DTYPES_BLAS))
        return planner->solve(planner, &gemm_family, &problem, error);
    struct blas_problem wide = {.gemm = problem,
                                .alpha = {product->alpha, product->alpha_imaginary},
                                .beta = {product->beta, product->beta_imaginary},
                                .conjugate_a = product->a.conjugated && dtype != KILN_F64,
                                .conjugate_b = product->b.conjugated && dtype != KILN_F64};
    return planner->solve(planner, &blas_family, &wide, error);
}

bool product_lower(const struct call *call, struct planner *planner, struct error *error) {
    struct product product = product_read(call);
    return product_solve(&product, planner, error);
}
