/* The descriptions of the element-wise ops, with PyTorch's names and meanings. */
#include <math.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/product.h"
#include "kernels/ops/specimen.h"

#define FLOATS "f16, bf16 or f32"
#define ANY_REAL PARAM_REAL, .least = -INFINITY, .most = INFINITY
#define OUT(aliases)                                                                                         \
    { "out", "[...]", "the result", .is_output = true, .may_alias = (aliases) }

enum {
    DTYPES_NUMBER = DTYPES_PLAIN | DTYPES_INT8 | DTYPES_INDEX
};

static const struct param_spec DTYPE_PARAMS[] = {ELEMENTWISE_OUT_DTYPE_PARAM};

static bool infer_floats(const struct call *call, struct tensor *outputs, struct error *error) {
    return elementwise_infer(call, 0, DTYPES_PLAIN, outputs, error);
}

/* A parameter arrives as a double, which holds every integer below 2^53. */
static bool check_whole(const struct call *call, int param, kiln_dtype dtype, struct error *error) {
    double value = call->params[param].real;
    double least = fmax(dtype_least(dtype), 1 - 0x1p53), most = fmin(dtype_most(dtype), 0x1p53 - 1);
    if (!dtype_is_integer(dtype) || (value == floor(value) && value >= least && value <= most))
        return true;
    return fail(error, KILN_BAD_PARAMETER, "%s is %.17g but for %s must be an integer from %.0f to %.0f",
                call->op->params[param].name, value, dtype_name(dtype), least, most);
}

/* One input. */

static const struct operand_spec UNARY_OPERANDS[] = {{"x", "[...]", .summary = FLOATS}, OUT("x")};

#define UNARY_OP(name, summary, function, act)                                                               \
    ELEMENTWISE_OP(name, summary, UNARY_OPERANDS, DTYPE_PARAMS, infer_floats, function, act)
#define POSITIVE_OP(name, summary, function)                                                                 \
    ELEMENTWISE_OP_WITH(&POSITIVE_SPECIMEN, name, summary, UNARY_OPERANDS, DTYPE_PARAMS, infer_floats,       \
                        function)

UNARY_OP(relu, "max(x, 0)", ELEMENT_ACTIVATE, ACT_RELU);
UNARY_OP(gelu, "x * (1 + erf(x / sqrt(2))) / 2", ELEMENT_ACTIVATE, ACT_GELU);
UNARY_OP(gelu_tanh, "gelu's approximation by tanh", ELEMENT_ACTIVATE, ACT_GELU_TANH);
UNARY_OP(silu, "x * sigmoid(x)", ELEMENT_ACTIVATE, ACT_SILU);
UNARY_OP(sigmoid, "1 / (1 + exp(-x))", ELEMENT_SIGMOID, ACT_NONE);
UNARY_OP(tanh, "the hyperbolic tangent", ELEMENT_TANH, ACT_NONE);
UNARY_OP(exp, "e to the power x", ELEMENT_EXP, ACT_NONE);
POSITIVE_OP(log, "the natural logarithm", ELEMENT_LOG);
UNARY_OP(neg, "-x", ELEMENT_NEG, ACT_NONE);
UNARY_OP(abs, "the absolute value", ELEMENT_ABS, ACT_NONE);
POSITIVE_OP(sqrt, "the square root", ELEMENT_SQRT);
POSITIVE_OP(rsqrt, "1 / sqrt(x)", ELEMENT_RSQRT);
POSITIVE_OP(reciprocal, "1 / x", ELEMENT_RECIPROCAL);
UNARY_OP(sin, "the sine, of radians", ELEMENT_SIN, ACT_NONE);
UNARY_OP(cos, "the cosine, of radians", ELEMENT_COS, ACT_NONE);

/* Two inputs. */

enum {
    SCALAR,
    ALPHA
};

#define BINARY_OPERANDS(dtypes)                                                                              \
    { {"a", "[...]", .summary = (dtypes)}, {"b", "[...]", "broadcasts with a", .optional = true}, OUT("a b") }
#define SCALAR_PARAM                                                                                         \
    { "scalar", "stands for b", ANY_REAL }

static const struct operand_spec FLOAT_OPERANDS[] = BINARY_OPERANDS(FLOATS);
static const struct operand_spec NUMBER_OPERANDS[] =
    BINARY_OPERANDS(FLOATS "; or i32 or i64 for all operands");
static const struct param_spec BINARY_PARAMS[] = {SCALAR_PARAM, ELEMENTWISE_OUT_DTYPE_PARAM};
static const struct param_spec SUM_PARAMS[] = {
    SCALAR_PARAM, {"alpha", "scales b", ANY_REAL, .fallback = "1"}, ELEMENTWISE_OUT_DTYPE_PARAM};

static bool infer_binary(const struct call *call, struct tensor *outputs, struct error *error) {
    if (tensor_present(&call->operands[WALK_B]) && call->params[SCALAR].given)
        return fail(error, KILN_BAD_PARAMETER, "scalar stands for b, so only one of them may be given");
    if (!tensor_present(&call->operands[WALK_B]) && !call->params[SCALAR].given)
        return fail(error, KILN_BAD_OPERAND, "operand b is missing, and there is no scalar to stand for it");
    if (call->op->operands == FLOAT_OPERANDS)
        return infer_floats(call, outputs, error);
    kiln_dtype dtype = call->operands[WALK_A].dtype;
    return check_dtype_in("a", dtype, DTYPES_PLAIN | DTYPES_INDEX, error) &&
           elementwise_infer(call, 0, dtype_is_integer(dtype) ? DTYPES_INDEX : DTYPES_PLAIN, outputs,
                             error) &&
           check_whole(call, SCALAR, dtype, error) &&
           (call->op->params != SUM_PARAMS || check_whole(call, ALPHA, dtype, error));
}

static void complete_binary(const struct call *call, struct formula *formula) {
    formula->constants[WALK_B] = call->params[SCALAR].real;
    if (call->op->params == SUM_PARAMS)
        formula->constants[WALK_C] =
            call->op == &sub_op ? -call->params[ALPHA].real : call->params[ALPHA].real;
}

#define BINARY_OP(name, summary, operands, params, function)                                                 \
    ELEMENTWISE_OP(name, summary, operands, params, infer_binary, function, .complete = complete_binary)

BINARY_OP(add, "a + alpha * b", NUMBER_OPERANDS, SUM_PARAMS, ELEMENT_ADD);
BINARY_OP(sub, "a - alpha * b", NUMBER_OPERANDS, SUM_PARAMS, ELEMENT_ADD);
BINARY_OP(mul, "a * b", NUMBER_OPERANDS, BINARY_PARAMS, ELEMENT_MUL);
ELEMENTWISE_OP_WITH(&POSITIVE_SPECIMEN, div, "a / b", FLOAT_OPERANDS, BINARY_PARAMS, infer_binary,
                    ELEMENT_DIV, .complete = complete_binary);
BINARY_OP(maximum, "the greater of a and b; NaN if either is", NUMBER_OPERANDS, BINARY_PARAMS,
          ELEMENT_MAXIMUM);
BINARY_OP(minimum, "the lesser of a and b; NaN if either is", NUMBER_OPERANDS, BINARY_PARAMS,
          ELEMENT_MINIMUM);
ELEMENTWISE_OP_WITH(&POSITIVE_SPECIMEN, pow, "a to the power b", FLOAT_OPERANDS, BINARY_PARAMS, infer_binary,
                    ELEMENT_POW, .complete = complete_binary);

/* The others. */

static const struct operand_spec GATED_OPERANDS[] = {
    {"gate", "[...]", .summary = FLOATS}, {"up", "[...]", .summary = "broadcasts with gate"}, OUT("gate up")};
static const struct param_spec GATED_PARAMS[] = {
    {"act", "applied to gate", PARAM_CHOICE, "silu", .choices = ACTIVATION_NAMES},
    ELEMENTWISE_OUT_DTYPE_PARAM};

static void complete_gated(const struct call *call, struct formula *formula) {
    formula->act = (enum activation)call->params[0].integer;
}

ELEMENTWISE_OP(gated_act, "act(gate) * up", GATED_OPERANDS, GATED_PARAMS, infer_floats, ELEMENT_GATE,
               .complete = complete_gated);

static const struct param_spec SWIGLU_PARAMS[] = {
    {"alpha", "scales the gate inside the sigmoid", ANY_REAL, .fallback = "1.702"},
    {"limit", "g is minimum(gate, limit), and u is clamp(up, -limit, limit)", ANY_REAL, .fallback = "7"},
    ELEMENTWISE_OUT_DTYPE_PARAM};

static void complete_swiglu(const struct call *call, struct formula *formula) {
    formula->constants[WALK_A] = call->params[0].real;
    formula->constants[WALK_C] = call->params[1].real;
}

ELEMENTWISE_OP(clamped_swiglu, "g * sigmoid(alpha * g) * (u + 1) of the clamped gate and up, as in gpt-oss",
               GATED_OPERANDS, SWIGLU_PARAMS, infer_floats, ELEMENT_CLAMPED_GATE,
               .complete = complete_swiglu);

static const struct param_spec CLAMP_PARAMS[] = {{"min", "the least result", ANY_REAL, .fallback = "-inf"},
                                                 {"max", "the greatest result", ANY_REAL, .fallback = "inf"},
                                                 ELEMENTWISE_OUT_DTYPE_PARAM};

static void complete_clamp(const struct call *call, struct formula *formula) {
    formula->constants[WALK_B] = call->params[0].real;
    formula->constants[WALK_C] = call->params[1].real;
}

ELEMENTWISE_OP(clamp, "minimum(maximum(x, min), max)", UNARY_OPERANDS, CLAMP_PARAMS, infer_floats,
               ELEMENT_CLAMP, .complete = complete_clamp);

static const struct operand_spec WHERE_OPERANDS[] = {
    {"condition", "[...]", .summary = "u8; it broadcasts with a and b"},
    {"a", "[...]", .summary = FLOATS "; or i8, u8, i32 or i64 for a, b and out"},
    {"b", "[...]", .summary = "likewise"},
    OUT("condition a b")};

static bool infer_where(const struct call *call, struct tensor *outputs, struct error *error) {
    kiln_dtype dtype = call->operands[1].dtype;
    return check_dtype_in("condition", call->operands[0].dtype, DTYPE_BIT(KILN_U8), error) &&
           check_dtype_in("a", dtype, DTYPES_NUMBER, error) &&
           elementwise_infer(call, 1, dtype_is_integer(dtype) ? DTYPES_INT8 | DTYPES_INDEX : DTYPES_PLAIN,
                             outputs, error);
}

static void complete_where(const struct call *call, struct formula *formula) {
    formula->tensors[WALK_A] = call->operands[1];
    formula->tensors[WALK_B] = call->operands[2];
    formula->tensors[WALK_C] = call->operands[0];
}

ELEMENTWISE_OP_WITH(&WHERE_SPECIMEN, where, "a where condition is not 0, and b elsewhere", WHERE_OPERANDS,
                    DTYPE_PARAMS, infer_where, ELEMENT_WHERE, .complete = complete_where);

static const struct operand_spec FILL_OPERANDS[] = {{"out", "[...]", "f16, bf16, f32, i8, u8, i32 or i64",
                                                     .is_output = true, .in_place = true, .replaced = true}};
static const struct param_spec FILL_PARAMS[] = {{"value", "for every element", ANY_REAL, .fallback = "0"}};

static bool infer_fill(const struct call *call, struct tensor *outputs, struct error *error) {
    outputs[0] = call->operands[0];
    return check_dtype_in("out", outputs[0].dtype, DTYPES_NUMBER, error) &&
           check_whole(call, 0, outputs[0].dtype, error);
}

static void complete_fill(const struct call *call, struct formula *formula) {
    formula->constants[WALK_A] = call->params[0].real;
}

ELEMENTWISE_OP(fill, "sets every element to one value", FILL_OPERANDS, FILL_PARAMS, infer_fill, ELEMENT_COPY,
               .complete = complete_fill);

static const struct operand_spec COPY_OPERANDS[] = {
    {"x", "[...]",
     .summary = "f16, bf16, f32, i8, u8, i32 or i64, or fp8, f64, c64 or c128 that stays as it is; it "
                "broadcasts to out"},
    OUT("x")};

static bool infer_copy(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[0], *out = &call->operands[1];
    unsigned dtypes = dtype_in(x->dtype, DTYPES_FP8 | DTYPES_BLAS) ? DTYPE_BIT(x->dtype) : DTYPES_NUMBER;
    if (!elementwise_infer(call, 0, dtypes, outputs, error))
        return false;
    if (!tensor_present(out))
        return true;
    outputs[1] = *out;
    return tensor_broadcasts_to(x, out) ||
           fail(error, KILN_BAD_SHAPE, "x is %s, which does not broadcast to out's %s", shape_text(x).text,
                shape_text(out).text);
}

ELEMENTWISE_OP(copy, "x in another layout or dtype", COPY_OPERANDS, DTYPE_PARAMS, infer_copy, ELEMENT_COPY);
