#include <float.h>
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/attention_view.h"
#include "kernels/ops/delta_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/specimen.h"

static const struct operand_spec OPERANDS[DELTA_OPERANDS] = {
    [DELTA_Q] = {"q", "[B, S, H, Dk]", .summary = "queries: f16, bf16 or f32"},
    [DELTA_K] = {"k", "[B, S, H, Dk]", .summary = "keys in q's dtype, which the caller normalises"},
    [DELTA_V] = {"v", "[B, S, H, Dv]", .summary = "values in q's dtype"},
    [DELTA_BETA] = {"beta", "[B, S, H]", .summary = "how much of a value is written: f16, bf16 or f32"},
    [DELTA_G] = {"g", "[B, S, H]", "the logarithm of the state's decay; by default 0", .optional = true},
    [DELTA_STATE] = {"state", "[B, H, Dk, Dv]", "f32; by default zeros", .optional = true},
    [DELTA_OUT] = {"out", "[B, S, H, Dv]", "the result", .is_output = true},
    [DELTA_STATE_OUT] = {"state_out", "[B, H, Dk, Dv]",
                         "f32: the state after the last token; it may be state", .is_output = true,
                         .optional = true, .may_alias = "state"},
};

enum {
    SCALE,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [SCALE] = {"scale", "of the output; by default 1 / sqrt(Dk)", PARAM_REAL, .least = -FLT_MAX,
               .most = FLT_MAX},
    [OUT_DTYPE] = {"out_dtype", "f16, bf16 or f32; by default that of out, or else of q",
                   .type = PARAM_DTYPE},
};

double delta_scale(const struct call *call) {
    int64_t key_size = call->operands[DELTA_Q].shape[AXIS_COLUMN];
    return call->params[SCALE].given ? call->params[SCALE].real : 1 / sqrt((double)larger(key_size, 1));
}

static bool check_dtypes(const struct call *call, struct error *error) {
    for (int i = 0; i < DELTA_OPERANDS; i++) {
        unsigned dtypes = DTYPES_PLAIN;
        if (i == DELTA_K || i == DELTA_V)
            dtypes = DTYPE_BIT(call->operands[DELTA_Q].dtype);
        if (i == DELTA_STATE || i == DELTA_STATE_OUT)
            dtypes = DTYPE_BIT(KILN_F32);
        if (!check_dtype_in(OPERANDS[i].name, call->operands[i].dtype, dtypes, error))
            return false;
    }
    return check_dtype_in("out_dtype", (kiln_dtype)call->params[OUT_DTYPE].integer, DTYPES_PLAIN, error);
}

static bool check_head_size(const struct call *call, int operand, struct error *error) {
    const struct tensor *tensor = &call->operands[operand];
    return tensor->shape[AXIS_COLUMN] <= ATTENTION_MAX_SIZE ||
           fail(error, KILN_LIMIT_EXCEEDED, "%s is %s, but its last size must be at most %d",
                OPERANDS[operand].name, shape_text(tensor).text, ATTENTION_MAX_SIZE);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[DELTA_OPERANDS] = {
        [DELTA_Q] = "BSHK",   [DELTA_K] = "BSHK", [DELTA_V] = "BSHV",
        [DELTA_BETA] = "BSH", [DELTA_G] = "BSH",  [DELTA_STATE] = "BHKV"};
    if (!call_check_axes(call, AXES, error) || !check_dtypes(call, error) ||
        !check_head_size(call, DELTA_Q, error) || !check_head_size(call, DELTA_V, error))
        return false;
    const struct tensor *q = &call->operands[DELTA_Q], *v = &call->operands[DELTA_V];
    outputs[DELTA_OUT] = *v;
    if (call->params[OUT_DTYPE].given)
        outputs[DELTA_OUT].dtype = (kiln_dtype)call->params[OUT_DTYPE].integer;
    else if (tensor_present(&call->operands[DELTA_OUT]))
        outputs[DELTA_OUT].dtype = call->operands[DELTA_OUT].dtype;
    outputs[DELTA_STATE_OUT] = (struct tensor){.dtype = KILN_F32,
                                               .rank = 4,
                                               .shape = {q->shape[AXIS_SEQUENCE], q->shape[AXIS_HEAD],
                                                         q->shape[AXIS_COLUMN], v->shape[AXIS_COLUMN]}};
    return true;
}

static struct op_cost cost(const struct call *call) {
    const struct tensor *operands = call->operands;
    struct op_cost total = {.flops = 6 * (double)tensor_elements(&operands[DELTA_V]) *
                                     (double)larger(operands[DELTA_Q].shape[AXIS_COLUMN], 1)};
    for (int i = 0; i < DELTA_OPERANDS; i++)
        total.bytes += (double)tensor_elements(&operands[i]) * dtype_size(operands[i].dtype);
    return total;
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    static const axis_order GATES = {3, 2, 1, 0}, STATES = {4, 2, 3, 1};
    const struct tensor *operands = call->operands, *v = &operands[DELTA_V],
                        *state_out = &operands[DELTA_STATE_OUT];
    if (tensor_elements(v) == 0 && (!tensor_present(state_out) || tensor_elements(state_out) == 0))
        return true;
    struct delta_problem problem = {
        .batch = (int32_t)v->shape[AXIS_SEQUENCE],
        .tokens = (int32_t)v->shape[AXIS_TOKEN],
        .heads = (int32_t)v->shape[AXIS_HEAD],
        .key_size = (int32_t)operands[DELTA_Q].shape[AXIS_COLUMN],
        .value_size = (int32_t)v->shape[AXIS_COLUMN],
        .scale = (float)delta_scale(call),
        .q = view_of(&operands[DELTA_Q], TOKENS),
        .k = view_of(&operands[DELTA_K], TOKENS),
        .v = view_of(v, TOKENS),
        .beta = view_of(&operands[DELTA_BETA], GATES),
        .g = view_of(&operands[DELTA_G], GATES),
        .out = view_of(&operands[DELTA_OUT], TOKENS),
        .state = view_of(&operands[DELTA_STATE], STATES),
        .state_out = view_of(state_out, STATES),
    };
    return planner->solve(planner, &delta_family, &problem, error);
}

const struct op delta_rule_op = {
    .name = "delta_rule",
    .summary = "gated DeltaNet: S = exp(g) * S; S += outer(k, beta * (v - S.T @ k)); out = scale * S.T @ q",
    .operands = OPERANDS,
    .operand_count = DELTA_OPERANDS,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .specimen = &DELTA_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = delta_reference,
};
