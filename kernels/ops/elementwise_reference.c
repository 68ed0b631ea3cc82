/* The element-wise ops in double precision, or in integers. */
#include <float.h>
#include <math.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/estimate.h"
#include "kernels/ops/reference.h"

static const double ROUNDOFF = 0x1p-24;
static const double FUNCTION_ERROR = 1e-6; /* relative */
static const double SINE_ERROR = 2e-7;     /* absolute */

/* What one IEEE operation in f32 gives. */
static struct estimate exactly(double value) {
    return (struct estimate){(float)value, 0};
}

static struct estimate nearly(double value) {
    return (struct estimate){value, isfinite(value) ? FUNCTION_ERROR * fabs(value) + FLT_TRUE_MIN : 0};
}

static double greater(double a, double b) {
    return isnan(b) || b > a ? b : a;
}

static double lesser(double a, double b) {
    return -greater(-a, -b);
}

static struct estimate sum_of(double a, double b, double alpha) {
    double sum = a + alpha * b;
    if (fabs(alpha) == 1 || !isfinite(sum))
        return exactly(sum);
    return (struct estimate){sum, 2 * ROUNDOFF * (fabs(a) + fabs(alpha * b)) + FLT_TRUE_MIN};
}

static struct estimate gated(enum activation act, double gate, double up) {
    struct estimate x = estimate_activated(act, (struct estimate){gate, 0});
    double product = x.value * up;
    if (x.bound == 0)
        return exactly(product);
    if (isinf(x.bound) || (isinf(up) && fabs(x.value) <= x.bound)) /* the first factor may be zero */
        return (struct estimate){product, INFINITY};
    return (struct estimate){product, isfinite(product) ? x.bound * fabs(up) + FLT_TRUE_MIN : 0};
}

/* The exponent's rounding counts, and a subnormal result may be zero. */
static struct estimate sigmoid_of(double x) {
    double value = 1 / (1 + exp(-x));
    return (struct estimate){
        value, isfinite(x) ? value * (FUNCTION_ERROR - 2 * ROUNDOFF * fmin(x, 0)) + 2 * FLT_MIN : 0};
}

static struct estimate clamped_gate(double gate, double up, double alpha, double limit) {
    double g = lesser(gate, limit), factor = g * (float)(lesser(greater(up, -limit), limit) + 1);
    struct estimate part = sigmoid_of((float)(alpha * g));
    double value = part.value * factor;
    return (struct estimate){value, isfinite(value) ? part.bound * fabs(factor) + nearly(value).bound : 0};
}

static struct estimate on_floats(const struct formula *formula, double a, double b, double c) {
    switch (formula->function) {
    case ELEMENT_ADD:
        return sum_of(a, b, c);
    case ELEMENT_MUL:
        return exactly(a * b);
    case ELEMENT_MAXIMUM:
        return exactly(greater(a, b));
    case ELEMENT_MINIMUM:
        return exactly(lesser(a, b));
    case ELEMENT_WHERE:
        return exactly(c != 0 ? a : b);
    case ELEMENT_ACTIVATE:
        return gated(formula->act, a, 1);
    case ELEMENT_GATE:
        return gated(formula->act, a, b);
    case ELEMENT_CLAMP:
        return exactly(lesser(greater(a, b), c));
    case ELEMENT_CLAMPED_GATE:
        return clamped_gate(a, b, (float)formula->constants[WALK_A], c);
    case ELEMENT_DIV:
        return exactly(a / b);
    case ELEMENT_POW:
        return nearly(pow(a, b));
    case ELEMENT_SIGMOID:
        return sigmoid_of(a);
    case ELEMENT_TANH:
        return nearly(tanh(a));
    case ELEMENT_EXP:
        return nearly(exp(a));
    case ELEMENT_LOG:
        return nearly(log(a));
    case ELEMENT_NEG:
        return exactly(-a);
    case ELEMENT_ABS:
        return exactly(fabs(a));
    case ELEMENT_SQRT:
        return nearly(sqrt(a));
    case ELEMENT_RSQRT:
        return nearly(1 / sqrt(a));
    case ELEMENT_RECIPROCAL:
        return exactly(1 / a);
    case ELEMENT_SIN:
        return (struct estimate){sin(a), fmin(SINE_ERROR, nearly(a).bound)};
    case ELEMENT_COS:
        return (struct estimate){cos(a), SINE_ERROR};
    default:
        return exactly(a);
    }
}

static __int128 on_integers(enum element_function function, __int128 a, __int128 b, __int128 c) {
    switch (function) {
    case ELEMENT_ADD:
        return a + c * b;
    case ELEMENT_MUL:
        return a * b;
    case ELEMENT_MAXIMUM:
        return a < b ? b : a;
    case ELEMENT_MINIMUM:
        return a < b ? a : b;
    case ELEMENT_WHERE:
        return c != 0 ? a : b;
    default:
        return a;
    }
}

static int64_t integer_input(const struct formula *formula, int input, int64_t index) {
    const struct tensor *tensor = &formula->tensors[input];
    if (!tensor_present(tensor))
        return (int64_t)formula->constants[input];
    int64_t offset = element_offset(tensor, index);
    return tensor->dtype == KILN_I64 ? *(const int64_t *)host_element(tensor, offset)
                                     : (int64_t)host_value(tensor, offset);
}

static double float_input(const struct formula *formula, int input, int64_t index) {
    const struct tensor *tensor = &formula->tensors[input];
    if (!tensor_present(tensor))
        return (float)formula->constants[input];
    return dtype_is_integer(tensor->dtype) ? (float)integer_input(formula, input, index)
                                           : host_nth(tensor, index);
}

static double integer_element(const struct formula *formula, int64_t index, kiln_dtype dtype) {
    if (dtype_in(formula->tensors[WALK_A].dtype, DTYPES_PLAIN)) {
        double value = trunc(float_input(formula, WALK_A, index));
        return isnan(value) ? 0 : fmin(fmax(value, dtype_least(dtype)), dtype_most(dtype));
    }
    __int128 value =
        on_integers(formula->function, integer_input(formula, WALK_A, index),
                    integer_input(formula, WALK_B, index), integer_input(formula, WALK_C, index));
    __int128 least = (__int128)dtype_least(dtype), mask = ((__int128)1 << dtype_bits(dtype)) - 1;
    return (double)(((value - least) & mask) + least);
}

static struct estimate float_element(const struct formula *formula, int64_t index, kiln_dtype dtype) {
    struct estimate x = on_floats(formula, float_input(formula, WALK_A, index),
                                  float_input(formula, WALK_B, index), float_input(formula, WALK_C, index));
    if (x.bound != 0)
        return estimate_rounded(x, dtype);
    return (struct estimate){dtype_in(dtype, DTYPES_PLAIN) ? round_to_dtype(dtype, (float)x.value) : x.value,
                             0};
}

static void expect_copy(const struct tensor *from, struct expected *expected) {
    int parts = dtype_parts(from->dtype);
    for (int64_t i = 0, count = tensor_elements(from) * parts; i < count; i++)
        expected->values[i] = host_part(from, element_offset(from, i / parts), (int)(i % parts));
}

bool elementwise_reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct formula formula = formula_of(call);
    const struct tensor *out = &formula.tensors[WALK_OUT];
    struct expected *expected = &outputs[call->op->operand_count - 1];
    int64_t count = tensor_elements(out);
    if (!expected_allocate(expected, count * dtype_parts(out->dtype), error))
        return false;
    for (int i = 0; i < WALK_OUT; i++)
        if (tensor_present(&formula.tensors[i]))
            formula.tensors[i] = tensor_spread(&formula.tensors[i], out);
    if (dtype_in(out->dtype, DTYPES_BLAS)) {
        expect_copy(&formula.tensors[WALK_A], expected);
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        struct estimate x = dtype_is_integer(out->dtype)
                                ? (struct estimate){integer_element(&formula, i, out->dtype), 0}
                                : float_element(&formula, i, out->dtype);
        expected->values[i] = x.value;
        expected->bounds[i] = x.bound;
    }
    return true;
}
