/* gated_linear: one kernel where the device has one, and otherwise linear into scratch and then gated_act. */
#include <math.h>

#include "kernels/ops/estimate.h"
#include "kernels/ops/family.h"
#include "kernels/ops/product.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/specimen.h"
#include "protocol/dtype.h"

enum {
    X,
    W,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., K]", .summary = "activations: f16, bf16 or f32"},
    [W] = {"w", "[2I, K]", .summary = "the gate's rows, then up's: x's dtype, or f16 or bf16 when x is f32"},
    [OUT] = {"out", "[..., I]", "the result", .is_output = true},
};

enum {
    ACT,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [ACT] = {"act", "applied to the gate", PARAM_CHOICE, "silu", .choices = ACTIVATION_NAMES},
    [OUT_DTYPE] = PRODUCT_OUT_DTYPE_PARAM,
};

/* Its `out` gives the right dtype, but is half as wide as the product. */
static struct product product_of(const struct call *call) {
    static const struct tensor ABSENT;
    return (struct product){
        .a = product_factor("x", &call->operands[X], 0),
        .b = product_factor("w", &call->operands[W], 1),
        .bias = &ABSENT,
        .c = &ABSENT,
        .out = &call->operands[OUT],
        .alpha = 1,
        .out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer,
    };
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *w = &call->operands[W];
    struct tensor *out = &outputs[OUT];
    struct product product = product_of(call);
    if (w->rank != 2 || w->shape[0] % 2)
        return fail(error, KILN_BAD_SHAPE, "w is %s but must have two axes and an even number of rows",
                    shape_text(w).text);
    if (!check_dtype_in("w", w->dtype, DTYPES_PLAIN, error) || !product_infer(&product, out, error) ||
        !tensor_check_size(out, error))
        return false;
    out->shape[out->rank - 1] /= 2;
    return true;
}

static struct op_cost cost(const struct call *call) {
    struct op_cost total = product_cost(call);
    struct tensor outputs[OPERAND_COUNT];
    if (infer(call, outputs, &(struct error){0})) /* product_cost counts both halves as written */
        total.bytes -= (double)tensor_elements(&outputs[OUT]) * dtype_size(outputs[OUT].dtype);
    return total;
}

/* The shape and dtype of both products side by side, with out's address and strides. */
static struct tensor twice_as_wide(const struct call *call) {
    struct tensor both = call->operands[OUT];
    both.shape[both.rank - 1] *= 2;
    return both;
}

static bool make_linear(const struct call *call, const struct tensor *both, struct call *linear,
                        struct error *error) {
    if (!call_begin(linear, &linear_op, error))
        return false;
    linear->operands[op_operand_index(&linear_op, "x")] = call->operands[X];
    linear->operands[op_operand_index(&linear_op, "w")] = call->operands[W];
    linear->operands[op_operand_index(&linear_op, "out")] = *both;
    return true;
}

static bool lower_in_two_steps(const struct call *call, struct planner *planner, struct error *error) {
    struct tensor both = twice_as_wide(call);
    struct call step;
    planner_claim(planner, &both);
    if (!make_linear(call, &both, &step, error) || !linear_op.lower(&step, planner, error) ||
        !call_begin(&step, &gated_act_op, error))
        return false;
    struct tensor half = both;
    half.shape[half.rank - 1] /= 2;
    step.operands[op_operand_index(&gated_act_op, "gate")] = half;
    half.address += (uint64_t)(half.shape[half.rank - 1] * dtype_size(half.dtype));
    step.operands[op_operand_index(&gated_act_op, "up")] = half;
    step.operands[op_operand_index(&gated_act_op, "out")] = call->operands[OUT];
    return call_set_text(&step, "act", ACTIVATION_NAMES[call->params[ACT].integer], error) &&
           gated_act_op.lower(&step, planner, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    if (tensor_elements(&call->operands[OUT]) == 0)
        return true;
    struct tensor both = twice_as_wide(call);
    struct product product = product_of(call);
    product.out = &both;
    product.act = (enum activation)call->params[ACT].integer;
    struct gemm_problem problem = product_problem(&product);
    if (gemm_rows(&problem) > GEMM_INVARIANT_ROWS &&
        planner_has_kernel(planner, &gated_gemm_family, &problem))
        return planner->solve(planner, &gated_gemm_family, &problem, error);
    return lower_in_two_steps(call, planner, error);
}

static struct estimate gated(enum activation act, struct estimate gate, struct estimate up,
                             kiln_dtype dtype) {
    if (isnan(gate.value) || isnan(up.value))
        return (struct estimate){NAN, 0};
    if (fmax(fabs(gate.value) + gate.bound, fabs(up.value) + up.bound) > dtype_most(dtype))
        return (struct estimate){0, INFINITY}; /* one may have been rounded to infinity */
    struct estimate active = estimate_activated(act, gate);
    double value = active.value * up.value;
    double bound = active.bound * (fabs(up.value) + up.bound) + fabs(active.value) * up.bound;
    return estimate_rounded((struct estimate){value, bound + addition_error(fabs(value))}, dtype);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *out = &call->operands[OUT], both = twice_as_wide(call);
    struct expected products[OP_MAX_OPERANDS] = {0}, *sums = &products[op_operand_index(&linear_op, "out")];
    int64_t count = tensor_elements(out), width = out->shape[out->rank - 1];
    struct call linear;
    bool ok = make_linear(call, &both, &linear, error) && linear_op.reference(&linear, products, error) &&
              expected_allocate(&outputs[OUT], count, error);
    for (int64_t i = 0; ok && i < count; i++) {
        int64_t gate = i + i / width * width, up = gate + width;
        struct estimate result = gated((enum activation)call->params[ACT].integer,
                                       (struct estimate){sums->values[gate], sums->bounds[gate]},
                                       (struct estimate){sums->values[up], sums->bounds[up]}, out->dtype);
        outputs[OUT].values[i] = result.value;
        outputs[OUT].bounds[i] = result.bound;
    }
    expected_free(sums);
    return ok;
}

const struct op gated_linear_op = {
    .name = "gated_linear",
    .summary = "act(x @ w[:I].T) * (x @ w[I:].T), each product first rounded to out's dtype",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .detail = &(const struct product_reader){product_of},
    .main_family = &gemm_family,
    .specimen = &GATED_LINEAR_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = product_by_rows,
    .lower = lower,
    .reference = reference,
};
