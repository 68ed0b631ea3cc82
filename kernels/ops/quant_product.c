/* The checks on a product of scaled operands. */
#include "kernels/ops/quant_product.h"

#include <inttypes.h>

static bool check_factor(const struct scaled *factor, unsigned dtypes, struct error *error) {
    return check_dtype_in(factor->name, factor->values->dtype, dtypes, error) &&
           scaled_check(factor, DTYPES_SCALE, DTYPES_REAL, error);
}

static bool check_inner_sizes(const struct scaled *a, const struct scaled *b, struct error *error) {
    int64_t of_a = size_from_end(a->values, 1), of_b = size_from_end(b->values, 1);
    bool still_bytes = b->values->dtype == KILN_U8 && of_a == 2 * of_b;
    if (of_a != of_b)
        return fail(error, KILN_BAD_SHAPE,
                    "%s is %s but %s is %s: inner sizes %" PRId64 " and %" PRId64 " differ%s", a->name,
                    shape_text(a->values).text, b->name, shape_text(b->values).text, of_a, of_b,
                    still_bytes ? "; if its bytes hold pairs, its dtype must be u4, i4 or e2m1" : "");
    if (of_a > QUANT_GEMM_MAX_K)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s is %s, but the limit on its inner size is %d", b->name,
                    shape_text(b->values).text, QUANT_GEMM_MAX_K);
    return true;
}

bool quant_check_factors(const struct scaled *a, const struct scaled *b, struct error *error) {
    const unsigned dtypes = DTYPES_PLAIN | DTYPES_QUANTIZED;
    if (!check_inner_sizes(a, b, error) || !check_factor(a, dtypes, error) ||
        !check_factor(b, dtypes | DTYPES_BLOCKED, error))
        return false;
    kiln_dtype of_a = a->values->dtype, of_b = b->values->dtype;
    if (dtype_in(of_b, DTYPES_BLOCKED) && (is_scaled(a) || !dtype_in(of_a, DTYPES_PLAIN)))
        return fail(error, KILN_BAD_DTYPE,
                    "%s is %s, so %s must be f16, bf16 or f32 with no scale or zero, not %s%s", b->name,
                    dtype_name(of_b), a->name, is_scaled(a) ? "scaled " : "", dtype_name(of_a));
    if (of_a != of_b && dtype_in(of_a, DTYPES_HALF) && dtype_in(of_b, DTYPES_PLAIN))
        return fail(error, KILN_BAD_DTYPE,
                    "%s is %s but %s is %s: they must match, unless one is quantized or %s is f32", a->name,
                    dtype_name(of_a), b->name, dtype_name(of_b), a->name);
    if (leading_rows(a->values) > TENSOR_MAX_DIM)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s is %s, but the limit on its rows is %" PRId64, a->name,
                    shape_text(a->values).text, TENSOR_MAX_DIM);
    return true;
}

bool quant_check_rank(const char *name, const struct tensor *tensor, int rank, const char *shape,
                      struct error *error) {
    return tensor->rank == rank ||
           fail(error, KILN_BAD_SHAPE, "%s is %s but must be %s", name, shape_text(tensor).text, shape);
}

bool quant_is_integer(const struct scaled *a, const struct scaled *b) {
    return a->values->dtype == KILN_I8 && b->values->dtype == KILN_I8 && !is_scaled(a) && !is_scaled(b);
}

kiln_dtype quant_precision(kiln_dtype a, kiln_dtype b) {
    return a == KILN_F32 ? plain_dtype_for(b) : a;
}

int64_t leading_rows(const struct tensor *tensor) {
    struct tensor leading = *tensor;
    leading.rank -= leading.rank > 0;
    return tensor_elements(&leading);
}
