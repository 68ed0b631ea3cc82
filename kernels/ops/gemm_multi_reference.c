/* gemm_multi element by element. Its factors are defined in f32, so they are exact here. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/estimate.h"
#include "kernels/ops/gemm_multi.h"
#include "kernels/ops/reference.h"

static float element_at(const struct tensor *matrix, int64_t row, int64_t col) {
    return host_load(matrix, row * tensor_broadcast_stride(matrix, 2, 0) +
                                 col * tensor_broadcast_stride(matrix, 2, 1));
}

/* The combined factor, as lines along k. NULL when memory runs out. */
static double *factor_lines(const struct call *call, int group) {
    const struct tensor *first = &call->operands[group];
    struct term_list terms = gemm_multi_terms(call, group);
    int64_t count = tensor_elements(first), k = call->operands[MULTI_A].shape[1];
    double *lines = calloc((size_t)count + 1, sizeof *lines);
    for (int64_t at = 0; lines && at < count; at++) {
        int64_t row = group == MULTI_A ? at / k : at % k, col = group == MULTI_A ? at % k : at / k;
        float value = element_at(first, row, col);
        for (int i = 0; i < terms.count; i++) {
            float term = element_at(&terms.tensors[i], row, col);
            value = terms.ops[i] == COMBINE_MUL ? value * term : value + term;
        }
        lines[at] = round_to_dtype(call->operands[MULTI_B].dtype, value);
    }
    return lines;
}

static struct estimate applied(struct estimate x, enum combination op, double term) {
    double value = op == COMBINE_MUL ? x.value * term : x.value + term;
    double bound = op == COMBINE_MUL ? x.bound * fabs(term) : x.bound;
    return (struct estimate){value, isfinite(value) ? bound + addition_error(fabs(value)) + FLT_MIN : 0};
}

static void multiply(const struct call *call, const double *a, const double *b, struct expected *expected) {
    const struct tensor *out = &call->operands[MULTI_OUT];
    struct term_list d = gemm_multi_terms(call, MULTI_D);
    int64_t k = call->operands[MULTI_A].shape[1];
    for (int64_t at = 0, count = tensor_elements(out); at < count; at++) {
        int64_t row = at / out->shape[1], col = at % out->shape[1];
        struct dot dot = dot_product(a + row * k, b + col * k, k);
        struct estimate x = {dot.sum, isfinite(dot.sum) ? summation_error(dot, k) : 0};
        for (int i = 0; i < d.count; i++)
            x = applied(x, d.ops[i], element_at(&d.tensors[i], row, col));
        x = estimate_rounded(x, out->dtype);
        expected->values[at] = x.value;
        expected->bounds[at] = x.bound;
    }
}

bool gemm_multi_reference(const struct call *call, struct expected *outputs, struct error *error) {
    double *a = factor_lines(call, MULTI_A), *b = factor_lines(call, MULTI_B);
    bool ok = a && b
                  ? expected_allocate(&outputs[MULTI_OUT], tensor_elements(&call->operands[MULTI_OUT]), error)
                  : fail(error, KILN_OUT_OF_MEMORY, "no host memory for the factors of a reference");
    if (a && b && ok)
        multiply(call, a, b, &outputs[MULTI_OUT]);
    free(a);
    free(b);
    return ok;
}
