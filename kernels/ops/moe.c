#include "kernels/ops/moe.h"
#include "kernels/ops/specimen.h"

enum {
    X,
    X_SCALE,
    X_ZERO,
    LOGITS,
    GATE_UP,
    GATE_UP_SCALE,
    GATE_UP_ZERO,
    DOWN,
    DOWN_SCALE,
    DOWN_ZERO,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[T, K]", .summary = "at most 1,048,576 tokens, in the dtypes of gemm_quant"},
    SCALED_COMPANIONS("x"),
    [LOGITS] = {"router_logits", "[T, E]", .summary = "f16, bf16 or f32, for at most 512 experts"},
    [GATE_UP] = {"w_gate_up", "[E, 2I, K]", .summary = "each expert's gate in the first I rows, then its up"},
    SCALED_COMPANIONS("w_gate_up"),
    [DOWN] = {"w_down", "[E, K, I]", .summary = "each expert's down projection"},
    SCALED_COMPANIONS("w_down"),
    [OUT] = {"out", "[T, K]", "the weighted sum of each token's experts", .is_output = true},
};

enum {
    TOP_K,
    RENORMALIZE,
    X_BLOCK,
    GATE_UP_BLOCK,
    DOWN_BLOCK,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [TOP_K] = {"top_k", "experts for each token, the lowest index on a tie; required", PARAM_INT, .min = 1,
               .max = MOE_MAX_TOP_K},
    [RENORMALIZE] = {"renormalize", "1 makes the chosen weights sum to 1", PARAM_INT, "1", .min = 0,
                     .max = 1},
    [X_BLOCK] = SCALED_BLOCK_PARAM("x_"),
    [GATE_UP_BLOCK] = SCALED_BLOCK_PARAM("w_gate_up_"),
    [DOWN_BLOCK] = SCALED_BLOCK_PARAM("w_down_"),
    [OUT_DTYPE] = SCALED_OUT_DTYPE_PARAM,
};

struct moe moe_of(const struct call *call) {
    const struct tensor *x = &call->operands[X], *gate_up = &call->operands[GATE_UP];
    kiln_dtype down = call->operands[DOWN].dtype;
    return (struct moe){
        .x = scaled_of(call, X, "x_", X_BLOCK),
        .gate_up = scaled_of(call, GATE_UP, "w_gate_up_", GATE_UP_BLOCK),
        .down = scaled_of(call, DOWN, "w_down_", DOWN_BLOCK),
        .logits = &call->operands[LOGITS],
        .out = &call->operands[OUT],
        .tokens = (int32_t)size_from_end(x, 2),
        .experts = (int32_t)size_from_end(gate_up, 3),
        .k = (int32_t)size_from_end(x, 1),
        .inner = (int32_t)(size_from_end(gate_up, 2) / 2),
        .top_k = (int32_t)call->params[TOP_K].integer,
        .renormalize = call->params[RENORMALIZE].integer,
        .hidden_dtype =
            x->dtype == KILN_F16 && !dtype_in(down, DTYPES_PLAIN) ? KILN_F16 : plain_dtype_for(down),
    };
}

static bool check_experts(const struct moe *moe, struct error *error) {
    const struct tensor *gate_up = moe->gate_up.values, *down = moe->down.values;
    if (gate_up->shape[1] % 2 != 0)
        return fail(error, KILN_BAD_SHAPE, "w_gate_up is %s, whose rows do not halve into a gate and an up",
                    shape_text(gate_up).text);
    if (down->shape[0] != moe->experts || down->shape[1] != moe->k || down->shape[2] != moe->inner)
        return fail(error, KILN_BAD_SHAPE, "w_down is %s but must be [%d, %d, %d], since w_gate_up is %s",
                    shape_text(down).text, moe->experts, moe->k, moe->inner, shape_text(gate_up).text);
    struct tensor hidden = {.dtype = moe->hidden_dtype, .rank = 1, .shape = {moe->inner}};
    struct scaled factor = unscaled("the hidden layer", &hidden);
    return quant_check_factors(&factor, &moe->down, error);
}

static bool check_routing(const struct moe *moe, struct error *error) {
    const struct tensor *logits = moe->logits;
    if (moe->experts > MOE_MAX_EXPERTS)
        return fail(error, KILN_LIMIT_EXCEEDED, "w_gate_up is %s, but the limit is %d experts",
                    shape_text(moe->gate_up.values).text, MOE_MAX_EXPERTS);
    if (moe->tokens > MOE_MAX_TOKENS)
        return fail(error, KILN_LIMIT_EXCEEDED, "x is %s, but the limit is %d tokens",
                    shape_text(moe->x.values).text, MOE_MAX_TOKENS);
    if (logits->rank != 2 || logits->shape[0] != moe->tokens || logits->shape[1] != moe->experts)
        return fail(error, KILN_BAD_SHAPE,
                    "router_logits is %s but must be [%d, %d], since x is %s and w_gate_up is %s",
                    shape_text(logits).text, moe->tokens, moe->experts, shape_text(moe->x.values).text,
                    shape_text(moe->gate_up.values).text);
    if (moe->top_k == 0)
        return fail(error, KILN_BAD_PARAMETER, "parameter top_k is missing");
    if (moe->top_k > moe->experts)
        return fail(error, KILN_BAD_PARAMETER, "top_k is %d, but there are only %d experts", moe->top_k,
                    moe->experts);
    return check_dtype_in("router_logits", logits->dtype, DTYPES_PLAIN, error);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct moe moe = moe_of(call);
    outputs[OUT] = tensor_like(moe.x.values, plain_dtype_for(moe.x.values->dtype));
    return quant_check_rank("x", moe.x.values, 2, "[T, K]", error) &&
           quant_check_rank("w_gate_up", moe.gate_up.values, 3, "[E, 2I, K]", error) &&
           quant_check_rank("w_down", moe.down.values, 3, "[E, K, I]", error) &&
           quant_check_factors(&moe.x, &moe.gate_up, error) && check_experts(&moe, error) &&
           check_routing(&moe, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[OUT].dtype, error);
}

/* At most: the routing decides how many experts are read. */
static struct op_cost cost(const struct call *call) {
    struct moe moe = moe_of(call);
    double pairs = (double)moe.tokens * moe.top_k, touched = pairs < moe.experts ? pairs / moe.experts : 1;
    return (struct op_cost){
        .flops = 6 * pairs * moe.inner * moe.k,
        .bytes = scaled_bytes(&moe.x) + stored_bytes(moe.logits) + stored_bytes(moe.out) +
                 touched * (scaled_bytes(&moe.gate_up) + scaled_bytes(&moe.down)),
    };
}

static bool by_rows(const struct call *call, uint32_t operands) {
    struct moe moe = moe_of(call);
    return (operands & ~(1U << X_SCALE | 1U << X_ZERO)) == (1U << X | 1U << LOGITS | 1U << OUT) &&
           scaled_by_rows(call, operands, &moe.x);
}

/* Runs every token through its experts, into `results`. `sorted` describes the rows of both products. */
static bool lower_experts(const struct moe *moe, const struct quant_gemm_problem *sorted, uint64_t a_rows,
                          const struct tensor *results, struct planner *planner, struct error *error) {
    struct tensor shape = {.rank = 2, .shape = {sorted->m, moe->inner}};
    struct tensor hidden = quant_claim_rows(&shape, moe->hidden_dtype, planner);
    struct scaled factor = unscaled("the hidden layer", &hidden);
    struct quant_gemm_problem gate_up = *sorted, down = *sorted;
    gate_up.swiglu = true;
    gate_up.a_rows = a_rows;
    gate_up.out = quant_view_of(&hidden);
    down.spans_are_old = moe->inner > 0;
    down.out = quant_view_of(results);
    if (moe->inner > 0 && !(quant_set_factors(&gate_up, &moe->x, &moe->gate_up, planner, error) &&
                            planner->solve(planner, &quant_gemm_family, &gate_up, error)))
        return false;
    return quant_set_factors(&down, &factor, &moe->down, planner, error) &&
           planner->solve(planner, &quant_gemm_family, &down, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct moe moe = moe_of(call);
    if (tensor_elements(moe.out) == 0)
        return true;
    struct quant_gemm_problem sorted = {
        .m = moe.tokens * moe.top_k, .call_rows = moe.tokens, .groups = moe.experts};
    quant_claim_spans(&sorted, moe.tokens, planner);
    struct routing_problem choose = {
        .step = ROUTING_CHOOSE,
        .rows = moe.tokens,
        .groups = moe.experts,
        .spans = sorted.spans,
        .logits = quant_view_of(moe.logits),
        .top_k = moe.top_k,
        .renormalize = moe.renormalize,
    };
    choose.a_rows = plan_claim_scratch(planner->plan, (uint64_t)sorted.m * sizeof(int32_t));
    choose.choices = plan_claim_scratch(planner->plan, (uint64_t)sorted.m * sizeof(struct expert_choice));
    struct tensor shape = {.rank = 2, .shape = {sorted.m, moe.k}};
    struct tensor results = quant_claim_rows(&shape, KILN_F32, planner);
    struct routing_problem sum = choose;
    sum.step = ROUTING_SUM;
    sum.n = moe.k;
    sum.results = quant_view_of(&results);
    sum.results.col_stride = 1;
    sum.out = quant_view_of(moe.out);
    return planner->solve(planner, &routing_family, &choose, error) &&
           lower_experts(&moe, &sorted, choose.a_rows, &results, planner, error) &&
           planner->solve(planner, &routing_family, &sum, error);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct moe moe = moe_of(call);
    return moe_reference(&moe, &outputs[OUT], error);
}

const struct op moe_op = {
    .name = "moe",
    .summary = "softmax, top-k, SwiGLU experts and their weighted sum",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .main_family = &quant_gemm_family,
    .specimen = &MOE_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = reference,
};
