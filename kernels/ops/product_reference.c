/* A product worked out element by element from the tensors as given, with a bound on a kernel's error. */
#include "kernels/ops/product.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/blas_reference.h"
#include "kernels/ops/estimate.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"

static struct estimate finish(const struct product *product, struct dot dot, int64_t length, double c,
                              double bias) {
    struct estimate x = {product->alpha * dot.sum + product->beta * c + bias,
                         fabs(product->alpha) * summation_error(dot, length) +
                             addition_error(fabs(product->beta * c) + fabs(bias))};
    return estimate_rounded(estimate_activated(product->act, x), product->out->dtype);
}

/* A factor as a stack of matrices whose rows run along k. */
struct stack {
    struct tensor batch;
    int64_t lines, line_stride, k, k_stride;
    kiln_dtype precision;
    double *values; /* one matrix of it */
};

static struct stack stack_of(const struct tensor *tensor, bool k_is_last, const struct tensor *batch,
                             kiln_dtype precision) {
    int k_axis = tensor->rank - (k_is_last || tensor->rank == 1 ? 1 : 2);
    struct stack stack = {
        .lines = 1, .k = tensor->shape[k_axis], .k_stride = tensor->strides[k_axis], .precision = precision};
    if (tensor->rank > 1) {
        int line_axis = tensor->rank - (k_is_last ? 2 : 1);
        stack.lines = tensor->shape[line_axis];
        stack.line_stride = tensor->strides[line_axis];
    }
    struct tensor leading = *tensor;
    leading.rank = tensor->rank > 2 ? tensor->rank - 2 : 0;
    stack.batch = tensor_spread(&leading, batch);
    stack.values = calloc((size_t)(stack.lines * stack.k * dtype_parts(precision)) + 1, sizeof(double));
    return stack;
}

static void load_matrix(const struct stack *stack, int64_t index) {
    int64_t start = element_offset(&stack->batch, index);
    double *next = stack->values;
    for (int64_t line = 0; line < stack->lines; line++) {
        for (int64_t k = 0; k < stack->k; k++) {
            for (int part = 0; part < dtype_parts(stack->precision); part++) {
                double value =
                    host_part(&stack->batch, start + line * stack->line_stride + k * stack->k_stride, part);
                *next++ = stack->batch.dtype == stack->precision
                              ? value
                              : round_to_dtype(stack->precision, (float)value);
            }
        }
    }
}

static double addend(const struct tensor *view, int64_t index) {
    return tensor_present(view) ? host_load(view, element_offset(view, index)) : 0;
}

static void multiply(const struct product *product, const struct tensor *result, const struct stack *a,
                     const struct stack *b, struct expected *out) {
    struct tensor c = tensor_spread(product->c, result), bias = tensor_spread(product->bias, result);
    if (!product_reads_c(product))
        c.dtype = KILN_DTYPE_NONE;
    int splits = product->skip_reduce ? product->split_k : 1;
    int64_t k = a->k, split_length = gemm_split_length((int32_t)k, splits);
    int64_t count = tensor_elements(result), per_matrix = a->lines * b->lines;
    for (int64_t index = 0; index < count; index++) {
        if (index % per_matrix == 0) {
            load_matrix(a, index / per_matrix);
            load_matrix(b, index / per_matrix);
        }
        const double *row = a->values + index % per_matrix / b->lines * k * dtype_parts(result->dtype),
                     *column = b->values + index % b->lines * k * dtype_parts(result->dtype);
        if (dtype_in(result->dtype, DTYPES_BLAS)) {
            blas_reference_element(product, row, column, k, &c, &bias, index, out);
            continue;
        }
        for (int split = 0; split < splits; split++) {
            int64_t first = split * split_length < k ? split * split_length : k;
            int64_t length = k - first < split_length ? k - first : split_length;
            struct dot dot = dot_product(row + first, column + first, length);
            struct estimate estimate = finish(product, dot, length, addend(&c, index), addend(&bias, index));
            out->values[split * count + index] = estimate.value;
            out->bounds[split * count + index] = estimate.bound;
        }
    }
}

static bool work_out(const struct product *product, struct expected *out, struct error *error) {
    if (!expected_allocate(out, tensor_elements(product->out) * dtype_parts(product->out->dtype), error))
        return false;
    if (tensor_elements(product->out) == 0)
        return true;
    struct tensor result = *product->out;
    if (product->skip_reduce)
        memmove(result.shape, result.shape + 1, (size_t)--result.rank * sizeof *result.shape);
    struct tensor batch = result;
    batch.rank -= (product->a.tensor->rank > 1) + (product->b.tensor->rank > 1);

    kiln_dtype precision = product->b.tensor->dtype;
    struct stack a = stack_of(product->a.tensor, !product->a.transposed, &batch, precision);
    struct stack b = stack_of(product->b.tensor, product->b.transposed, &batch, precision);
    bool allocated = a.values && b.values;
    if (allocated)
        multiply(product, &result, &a, &b, out);
    else
        expected_free(out);
    free(a.values);
    free(b.values);
    return allocated || fail(error, KILN_OUT_OF_MEMORY, "no host memory for the factors of a reference");
}

bool product_reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct product product = product_read(call);
    return work_out(&product, &outputs[product.out - call->operands], error);
}
