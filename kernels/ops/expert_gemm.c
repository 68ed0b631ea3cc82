#include <inttypes.h>
#include <math.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/quant_product.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

enum {
    A,
    B,
    B_SCALE,
    B_ZERO,
    IDS,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [A] = {"a", "[T, 1 or U, K]",
           .summary = "f16, bf16 or f32: a row for each token, or for each of its ids"},
    [B] = {"b", "[E, N, K]",
           .summary = "a matrix for each of at most 512 experts, in the dtypes of gemm_quant"},
    SCALED_COMPANIONS("b"),
    [IDS] = {"ids", "[T, U]", .summary = "i32 or i64; one that names no expert acts as a row of NaN in a"},
    [OUT] = {"out", "[T, U, N]", "the result", .is_output = true},
};

enum {
    B_BLOCK,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [B_BLOCK] = SCALED_BLOCK_PARAM("b_"),
    [OUT_DTYPE] = SCALED_OUT_DTYPE_PARAM,
};

static struct scaled b_of(const struct call *call) {
    return scaled_of(call, B, "b_", B_BLOCK);
}

static bool check_ids(const struct call *call, struct error *error) {
    const struct tensor *a = &call->operands[A], *b = &call->operands[B], *ids = &call->operands[IDS];
    if (a->shape[0] != ids->shape[0] || (a->shape[1] != 1 && a->shape[1] != ids->shape[1]))
        return fail(error, KILN_BAD_SHAPE,
                    "a is %s but must be [%" PRId64 ", 1 or %" PRId64 ", K], since ids is %s",
                    shape_text(a).text, ids->shape[0], ids->shape[1], shape_text(ids).text);
    if (b->shape[0] < 1 || b->shape[0] > MOE_MAX_EXPERTS)
        return fail(error, b->shape[0] ? KILN_LIMIT_EXCEEDED : KILN_BAD_SHAPE,
                    "b is %s, but there must be from 1 to %d experts", shape_text(b).text, MOE_MAX_EXPERTS);
    if (tensor_elements(ids) > MOE_MAX_TOKENS)
        return fail(error, KILN_LIMIT_EXCEEDED, "ids is %s, but the limit is %d elements",
                    shape_text(ids).text, MOE_MAX_TOKENS);
    return check_dtype_in("ids", ids->dtype, DTYPES_INDEX, error);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *ids = &call->operands[IDS];
    struct scaled a = unscaled("a", &call->operands[A]), b = b_of(call);
    outputs[OUT] = (struct tensor){
        .dtype = a.values->dtype, .rank = 3, .shape = {ids->shape[0], ids->shape[1], b.values->shape[1]}};
    return quant_check_rank("a", a.values, 3, "[T, 1 or U, K]", error) &&
           quant_check_rank("b", b.values, 3, "[E, N, K]", error) &&
           quant_check_rank("ids", ids, 2, "[T, U]", error) &&
           check_dtype_in("a", a.values->dtype, DTYPES_PLAIN, error) && quant_check_factors(&a, &b, error) &&
           check_ids(call, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[OUT].dtype, error);
}

/* At most: the ids decide how many experts are read. */
static struct op_cost cost(const struct call *call) {
    struct scaled b = b_of(call);
    const int64_t *shape = b.values->shape;
    double pairs = (double)tensor_elements(&call->operands[IDS]);
    return (struct op_cost){
        .flops = 2 * pairs * (double)shape[1] * (double)shape[2],
        .bytes = stored_bytes(&call->operands[A]) + stored_bytes(&call->operands[OUT]) +
                 fmin(pairs / (double)shape[0], 1) * scaled_bytes(&b),
    };
}

static bool by_rows(const struct call *call, uint32_t operands) {
    (void)call;
    return operands == (1U << A | 1U << IDS | 1U << OUT);
}

static bool sort_pairs(struct routing_problem *routing, struct planner *planner, struct error *error) {
    routing->step = ROUTING_CHOOSE;
    routing->a_rows = plan_claim_scratch(planner->plan, (uint64_t)routing->rows * sizeof(int32_t));
    routing->choices =
        plan_claim_scratch(planner->plan, (uint64_t)routing->rows * sizeof(struct expert_choice));
    return planner->solve(planner, &routing_family, routing, error);
}

static bool restore_order(const struct routing_problem *routing, const struct tensor *results,
                          const struct tensor *out, struct planner *planner, struct error *error) {
    const int64_t step = sizeof(struct expert_choice) / sizeof(int32_t);
    struct tensor rows = {routing->choices + offsetof(struct expert_choice, row), KILN_I32, 2,
                          .shape = {out->shape[0], out->shape[1]}, .strides = {out->shape[1] * step, step}};
    return look_up_rows(results, &rows, out, planner, error);
}

/* One token's pairs seldom share an expert. They stay in their order, which spares two launches. */
static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *a = &call->operands[A], *ids = &call->operands[IDS], *out = &call->operands[OUT];
    if (tensor_elements(out) == 0)
        return true;
    struct scaled b = b_of(call);
    const bool sorts = ids->shape[0] > 1;
    struct quant_gemm_problem product = {.m = (int32_t)tensor_elements(ids),
                                         .call_rows = (int32_t)ids->shape[0],
                                         .groups = (int32_t)b.values->shape[0]};
    quant_claim_spans(&product, product.m, planner);
    struct tensor rows = quant_claim_rows(&(struct tensor){.rank = 2, .shape = {product.m, a->shape[2]}},
                                          quant_precision(a->dtype, b.values->dtype), planner);
    struct routing_problem routing = {.rows = product.m,
                                      .groups = product.groups,
                                      .k = (int32_t)a->shape[2],
                                      .spans = product.spans,
                                      .span_rows = quant_span_rows(&product),
                                      .top_k = 1,
                                      .ids = quant_view_of(ids),
                                      .slots = (int32_t)ids->shape[1],
                                      .a = quant_view_of(a),
                                      .out = quant_view_of(&rows)};
    if (sorts && !sort_pairs(&routing, planner, error))
        return false;
    routing.step = ROUTING_SPREAD;
    struct tensor results =
        sorts ? quant_claim_rows(&(struct tensor){.rank = 2, .shape = {product.m, out->shape[2]}}, out->dtype,
                                 planner)
              : *out;
    product.out = quant_view_of(&results);
    struct scaled factor = unscaled("a", &rows);
    return planner->solve(planner, &routing_family, &routing, error) &&
           quant_set_factors(&product, &factor, &b, planner, error) &&
           planner->solve(planner, &quant_gemm_family, &product, error) &&
           (!sorts || restore_order(&routing, &results, out, planner, error));
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    static const struct tensor NO_BIAS;
    const struct tensor *ids = &call->operands[IDS], *out = &call->operands[OUT];
    struct tensor shape = *out;
    shape.shape[2] = call->operands[A].shape[2];
    struct tensor rows = tensor_spread(&call->operands[A], &shape);
    struct scaled a = unscaled("a", &rows), b = b_of(call);
    struct row_span span = {.rows = 1, .n = (int32_t)out->shape[2], .k = (int32_t)rows.shape[2]};
    bool ok = expected_allocate(&outputs[OUT], tensor_elements(out), error);
    for (; ok && span.first_row < tensor_elements(ids); span.first_row++) {
        double id = host_nth(ids, span.first_row);
        if (id >= 0 && id < (double)b.values->shape[0]) {
            span.group = (int32_t)id;
            ok = quant_reference_span(&a, &b, span, &NO_BIAS, ACT_NONE, out, &outputs[OUT], error);
            continue;
        }
        for (int64_t column = 0; column < span.n; column++)
            outputs[OUT].values[(int64_t)span.first_row * span.n + column] = span.k ? NAN : 0;
    }
    return ok;
}

const struct op expert_gemm_op = {
    .name = "expert_gemm",
    .summary =
        "a[t, u] @ b[ids[t, u]].T for every token t and each of its experts, of the dequantized values",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .main_family = &quant_gemm_family,
    .specimen = &EXPERT_GEMM_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = reference,
};
