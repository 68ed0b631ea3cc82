/* The shape rule and cost of a matrix product. */
#include "kernels/ops/product.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/scaled.h"

const char *const ACTIVATION_NAMES[] = {"none", "relu", "gelu", "gelu_tanh", "silu", "silu_exp2", NULL};
const char *const TRANSPOSE_NAMES[] = {"n", "t", "c", NULL};

/* The size of a factor's rows (axis 0) or columns (axis 1) after any transpose. */
static int64_t matrix_size(const struct factor *factor, int axis) {
    const struct tensor *tensor = factor->tensor;
    return tensor->shape[tensor->rank == 1 ? 0 : tensor->rank - 2 + (axis != factor->transposed)];
}

static bool check_float(const char *name, kiln_dtype dtype, struct error *error) {
    return check_dtype_in(name, dtype, DTYPES_PLAIN, error);
}

static bool check_same(const struct factor *a, const char *name, kiln_dtype dtype, struct error *error) {
    if (dtype == KILN_DTYPE_NONE || dtype == a->tensor->dtype)
        return true;
    return fail(error, KILN_BAD_DTYPE, "%s is %s but %s is %s: f64, c64 and c128 mix with no other dtype",
                a->name, dtype_name(a->tensor->dtype), name, dtype_name(dtype));
}

static bool check_blas(const struct product *product, struct error *error) {
    const struct factor *a = &product->a;
    const char *dtype = dtype_name(a->tensor->dtype);
    if (!check_same(a, product->b.name, product->b.tensor->dtype, error) ||
        !check_same(a, "bias", product->bias->dtype, error) ||
        !check_same(a, "c", product->c->dtype, error) || !check_same(a, "out", product->out->dtype, error) ||
        !check_same(a, "out_dtype", product->out_dtype, error))
        return false;
    if (product->act != ACT_NONE && a->tensor->dtype != KILN_F64)
        return fail(error, KILN_BAD_PARAMETER, "act=%s has no meaning for complex numbers, and %s is %s",
                    ACTIVATION_NAMES[product->act], a->name, dtype);
    if (product->split_k || product->skip_reduce)
        return fail(error, KILN_UNSUPPORTED,
                    "split_k and skip_reduce are for f16, bf16 and f32, but %s is %s", a->name, dtype);
    return true;
}

static bool check_dtypes(const struct product *product, struct error *error) {
    kiln_dtype a = product->a.tensor->dtype, b = product->b.tensor->dtype, out = product->out->dtype;
    if (dtype_in(a, DTYPES_BLAS) || dtype_in(b, DTYPES_BLAS))
        return check_blas(product, error);
    if (!check_dtype_in(product->a.name, a, DTYPES_PLAIN | DTYPES_BLAS, error) ||
        !check_float(product->b.name, b, error) || !check_float("bias", product->bias->dtype, error) ||
        !check_float("c", product->c->dtype, error) || !check_float("out", out, error) ||
        !check_float("out_dtype", product->out_dtype, error))
        return false;
    if (a != b && a != KILN_F32)
        return fail(error, KILN_BAD_DTYPE, "%s is %s but %s is %s: they must match, unless %s is f32",
                    product->a.name, dtype_name(a), product->b.name, dtype_name(b), product->a.name);
    if (out && product->out_dtype && out != product->out_dtype)
        return fail(error, KILN_BAD_DTYPE, "out is %s but out_dtype is %s", dtype_name(out),
                    dtype_name(product->out_dtype));
    return true;
}

static bool check_scale(const char *name, double value, kiln_dtype dtype, struct error *error) {
    bool is_double = dtype == KILN_F64 || dtype == KILN_C128;
    if (fabs(value) <= (is_double ? DBL_MAX : FLT_MAX))
        return true;
    return fail(error, KILN_BAD_PARAMETER, "%s is %g, which is beyond the range of %s", name, value,
                is_double ? "f64" : "f32");
}

static bool check_partials(const struct product *product, kiln_dtype dtype, struct error *error) {
    if (product->split_k == 0)
        return fail(error, KILN_BAD_PARAMETER, "skip_reduce needs an explicit split_k, from 1 to %d",
                    GEMM_MAX_SPLITS);
    if (product->beta != 0)
        return fail(error, KILN_BAD_PARAMETER, "skip_reduce needs beta=0, but beta is %g", product->beta);
    if (tensor_present(product->bias))
        return fail(error, KILN_BAD_PARAMETER, "skip_reduce gives partial sums, which cannot take a bias");
    if (product->act != ACT_NONE)
        return fail(error, KILN_BAD_PARAMETER, "skip_reduce gives partial sums, which cannot take act=%s",
                    ACTIVATION_NAMES[product->act]);
    if (dtype != KILN_F32)
        return fail(error, KILN_BAD_DTYPE, "skip_reduce gives f32 partial sums, not %s", dtype_name(dtype));
    return true;
}

static bool check_params(const struct product *product, kiln_dtype dtype, struct error *error) {
    if (!check_scale("alpha", product->alpha, dtype, error) ||
        !check_scale("beta", product->beta, dtype, error) ||
        !check_scale("alpha's imaginary part", product->alpha_imaginary, dtype, error) ||
        !check_scale("beta's imaginary part", product->beta_imaginary, dtype, error))
        return false;
    if (product->skip_reduce)
        return check_partials(product, dtype, error);
    if (product->beta_imaginary != 0 && !tensor_present(product->c))
        return fail(error, KILN_BAD_OPERAND, "beta is %g%+gj but operand c is missing", product->beta,
                    product->beta_imaginary);
    if (product->beta != 0 && !tensor_present(product->c))
        return fail(error, KILN_BAD_OPERAND, "beta is %g but operand c is missing", product->beta);
    return true;
}

static bool sizes_differ(const struct product *product, const char *kind, int64_t of_a, int64_t of_b,
                         struct error *error) {
    const struct factor *a = &product->a, *b = &product->b;
    return fail(error, KILN_BAD_SHAPE,
                "%s is %s%s but %s is %s%s: %s sizes %" PRId64 " and %" PRId64 " differ", a->name,
                shape_text(a->tensor).text, a->transposed ? " transposed" : "", b->name,
                shape_text(b->tensor).text, b->transposed ? " transposed" : "", kind, of_a, of_b);
}

/* The size of the batch axis that is `back` places before the matrix axes. */
static int64_t batch_size(const struct tensor *tensor, int back) {
    int axis = tensor->rank - 2 - back;
    return axis < 0 ? 1 : tensor->shape[axis];
}

static bool matmul_shape(const struct product *product, struct tensor *out, struct error *error) {
    const struct tensor *a = product->a.tensor, *b = product->b.tensor;
    if (a->rank == 0 || b->rank == 0)
        return fail(error, KILN_BAD_SHAPE, "%s is a scalar but needs at least one axis",
                    a->rank ? product->b.name : product->a.name);
    if (matrix_size(&product->a, 1) != matrix_size(&product->b, 0))
        return sizes_differ(product, "inner", matrix_size(&product->a, 1), matrix_size(&product->b, 0),
                            error);
    for (int back = (a->rank > b->rank ? a->rank : b->rank) - 2; back > 0; back--) {
        int64_t of_a = batch_size(a, back), of_b = batch_size(b, back);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return sizes_differ(product, "batch", of_a, of_b, error);
        out->shape[out->rank++] = of_a == 1 ? of_b : of_a;
    }
    if (a->rank > 1)
        out->shape[out->rank++] = matrix_size(&product->a, 0);
    if (b->rank > 1)
        out->shape[out->rank++] = matrix_size(&product->b, 1);
    return true;
}

static bool check_split(const struct product *product, struct error *error) {
    int64_t k = matrix_size(&product->a, 1), fewest = divide_up(k, GEMM_LONGEST_SPLIT);
    if (product->split_k == 0 || product->split_k >= fewest)
        return true;
    return fail(error, KILN_LIMIT_EXCEEDED,
                "split_k is %d, but K is %" PRId64 " and one part sums at most %d: use %" PRId64
                " or more, or 0",
                product->split_k, k, GEMM_LONGEST_SPLIT, fewest);
}

bool product_check_addend(const char *name, const struct tensor *addend, const struct tensor *out,
                          struct error *error) {
    if (!tensor_present(addend) || tensor_broadcasts_to(addend, out))
        return true;
    return fail(error, KILN_BAD_SHAPE, "%s is %s, which does not broadcast to the result's %s", name,
                shape_text(addend).text, shape_text(out).text);
}

static kiln_dtype result_dtype(const struct product *product) {
    if (product->out_dtype)
        return product->out_dtype;
    if (tensor_present(product->out))
        return product->out->dtype;
    return product->skip_reduce ? KILN_F32 : product->a.tensor->dtype;
}

bool product_infer(const struct product *product, struct tensor *out, struct error *error) {
    *out = (struct tensor){.dtype = result_dtype(product)};
    if (!check_dtypes(product, error) || !check_params(product, out->dtype, error) ||
        !matmul_shape(product, out, error) || !check_split(product, error) ||
        !product_check_addend("bias", product->bias, out, error) ||
        !product_check_addend("c", product->c, out, error))
        return false;
    if (!product->skip_reduce)
        return true;
    if (out->rank == KILN_MAX_RANK)
        return fail(error, KILN_BAD_SHAPE, "skip_reduce would add an axis to %s, past the limit of %d",
                    shape_text(out).text, KILN_MAX_RANK);
    memmove(out->shape + 1, out->shape, (size_t)out->rank++ * sizeof *out->shape);
    out->shape[0] = product->split_k;
    return true;
}

struct op_cost product_cost(const struct call *call) {
    struct product product = product_read(call);
    struct tensor out;
    struct error unused;
    if (!product_infer(&product, &out, &unused))
        return (struct op_cost){0};
    double sums = (double)tensor_elements(&out) / (product.skip_reduce ? product.split_k : 1);
    return (struct op_cost){
        .flops = (dtype_in(out.dtype, DTYPES_COMPLEX) ? 8 : 2) * sums * (double)matrix_size(&product.a, 1),
        .bytes = stored_bytes(product.a.tensor) + stored_bytes(product.b.tensor) +
                 stored_bytes(product.bias) + (product_reads_c(&product) ? stored_bytes(product.c) : 0) +
                 stored_bytes(&out),
    };
}

/* With more than one product to a row, 64 rows would be past the count up to which bits are kept. */
bool product_factor_by_rows(const struct call *call, uint32_t operands, const struct tensor *factor) {
    for (int axis = 1; axis < factor->rank - 1; axis++)
        if (factor->shape[axis] != 1)
            return false;
    return factor->rank > 1 && call_marks(call, operands, factor);
}

bool product_addend_by_rows(const struct call *call, uint32_t operands, const struct tensor *addend,
                            const struct tensor *out) {
    if (!tensor_present(addend))
        return true;
    return call_marks(call, operands, addend) ? addend->rank == out->rank
                                              : addend->rank < out->rank || addend->shape[0] == 1;
}

bool product_by_rows(const struct call *call, uint32_t operands) {
    struct product product = product_read(call);
    return !dtype_in(product.b.tensor->dtype, DTYPES_BLAS) && !product.a.transposed && product.split_k == 0 &&
           product.b.tensor->rank <= 2 && !call_marks(call, operands, product.b.tensor) &&
           product_factor_by_rows(call, operands, product.a.tensor) &&
           product_addend_by_rows(call, operands, product.bias, product.out) &&
           product_addend_by_rows(call, operands, product.c, product.out);
}
