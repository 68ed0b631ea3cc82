#include "kernels/ops/decode_step.h"

#include <float.h>
#include <math.h>

#include "kernels/ops/attention_view.h"
#include "kernels/ops/family.h"

enum {
    GRAIN = ATTENTION_SIZE_GRAIN
};

static const struct operand_spec OPERANDS[DECODE_OPERANDS] = {
    [DECODE_Q] = {"q", "[T, H, D]", .summary = "queries, not yet rotated"},
    [DECODE_K] = {"k", "[T, Hkv, D]", .summary = "new keys, not yet rotated"},
    [DECODE_V] = {"v", "[T, Hkv, D]", .summary = "new values"},
    [DECODE_FREQUENCIES] = {"frequencies", "[pairs]", "f32", .optional = true},
    [DECODE_SEQUENCES] = {"sequences", "[T, 4]", .summary = "i32: a decode_sequence for each row"},
    [DECODE_ORIGINS] = {"origins", "[T, 2]", .summary = "i64: a decode_origin for each row"},
    [DECODE_PAGES] = {"pages", "[n]", .summary = "i32"},
    [DECODE_K_CACHE] = {"k_cache", "[pages, page, Hkv, D]", "keys", .is_output = true, .in_place = true},
    [DECODE_V_CACHE] = {"v_cache", "[pages, page, Hkv, D]", "values", .is_output = true, .in_place = true},
    [DECODE_OUT] = {"out", "[T, H, D]", "the result", .is_output = true},
};

static const struct param_spec PARAMS[DECODE_PARAMS] = {
    [DECODE_SCALE] = {"scale", "by default 1 / sqrt(D)", PARAM_REAL, .least = -FLT_MAX, .most = FLT_MAX},
    [DECODE_WINDOW] = {"window", "0 for all keys", PARAM_INT, "0", .max = INT32_MAX},
    [DECODE_MOST_KEYS] = {"most_keys", "of a sequence", PARAM_INT, "1048576", 1, DECODE_MAX_KEYS},
    [DECODE_INTERLEAVED] = {"interleaved", "1 pairs neighbouring columns", PARAM_INT, "0", .max = 1},
    [DECODE_ROPE_SCALE] = {"rope_scale", "of rotated columns", PARAM_REAL, "1", .least = -FLT_MAX,
                           .most = FLT_MAX},
};

struct decode_problem decode_problem_of(const struct call *call) {
    const struct tensor *operands = call->operands, *q = &operands[DECODE_Q];
    const struct param_value *params = call->params;
    const struct tensor *frequencies = &operands[DECODE_FREQUENCIES];
    return (struct decode_problem){
        .rows = (int32_t)q->shape[0],
        .heads = (int32_t)q->shape[1],
        .kv_heads = (int32_t)operands[DECODE_K].shape[1],
        .size = (int32_t)q->shape[2],
        .page_size = (int32_t)operands[DECODE_K_CACHE].shape[1],
        .most_keys = (int32_t)params[DECODE_MOST_KEYS].integer,
        .window = (int32_t)params[DECODE_WINDOW].integer,
        .scale =
            (float)(params[DECODE_SCALE].given ? params[DECODE_SCALE].real : 1 / sqrt((double)q->shape[2])),
        .rope_pairs = tensor_present(frequencies) ? (int32_t)frequencies->shape[0] : 0,
        .interleaved = (int32_t)params[DECODE_INTERLEAVED].integer,
        .rope_scale = (float)params[DECODE_ROPE_SCALE].real,
        .frequencies = frequencies->address,
        .sequences = operands[DECODE_SEQUENCES].address,
        .origins = operands[DECODE_ORIGINS].address,
        .pages = operands[DECODE_PAGES].address,
        .q = view_of(q, TOKENS),
        .k = view_of(&operands[DECODE_K], TOKENS),
        .v = view_of(&operands[DECODE_V], TOKENS),
        .out = view_of(&operands[DECODE_OUT], TOKENS),
        .k_cache = view_of(&operands[DECODE_K_CACHE], TOKENS),
        .v_cache = view_of(&operands[DECODE_V_CACHE], TOKENS),
    };
}

static bool has_near_tokens(const struct attention_view *cache) {
    return cache->strides[AXIS_TOKEN] > 0 && cache->strides[AXIS_TOKEN] <= DECODE_MAX_TOKEN_STRIDE;
}

static bool check_sizes(const struct decode_problem *p, struct error *error) {
    if (p->rows > DECODE_MAX_ROWS || p->heads > ATTENTION_MAX_HEADS)
        return fail(error, KILN_UNSUPPORTED, "%d rows of %d heads are over %d of %d", p->rows, p->heads,
                    DECODE_MAX_ROWS, ATTENTION_MAX_HEADS);
    if (!p->heads || !p->kv_heads || p->heads % p->kv_heads || p->heads / p->kv_heads > DECODE_MAX_GROUP)
        return fail(error, KILN_UNSUPPORTED, "%d heads do not make %d groups of 1 to %d", p->heads,
                    p->kv_heads, DECODE_MAX_GROUP);
    if (!p->size || p->size % GRAIN || p->size > DECODE_MAX_SIZE || p->rope_pairs > p->size / 2)
        return fail(error, KILN_UNSUPPORTED,
                    "a head of %d is not a multiple of %d up to %d, with room for %d rotated pairs", p->size,
                    GRAIN, DECODE_MAX_SIZE, p->rope_pairs);
    if (p->page_size < DECODE_LEAST_PAGE || p->page_size & (p->page_size - 1))
        return fail(error, KILN_UNSUPPORTED, "a page of %d is not a power of 2 from %d up", p->page_size,
                    DECODE_LEAST_PAGE);
    if (!has_near_tokens(&p->k_cache) || !has_near_tokens(&p->v_cache))
        return fail(error, KILN_UNSUPPORTED, "a cache's tokens are not 1 to %d elements apart",
                    DECODE_MAX_TOKEN_STRIDE);
    return (p->scale > 0x1p-60F && p->scale < 0x1p60F) ||
           fail(error, KILN_UNSUPPORTED, "the scale %g is not a moderate positive number", (double)p->scale);
}

static bool check_views(const struct call *call, struct error *error) {
    static const int VIEWS[] = {DECODE_Q, DECODE_K, DECODE_V, DECODE_K_CACHE, DECODE_V_CACHE, DECODE_OUT};
    const struct tensor *q = &call->operands[DECODE_Q], *frequencies = &call->operands[DECODE_FREQUENCIES];
    for (size_t i = 0; i < sizeof VIEWS / sizeof *VIEWS; i++) {
        const struct tensor *operand = &call->operands[VIEWS[i]];
        struct attention_view view = view_of(operand, TOKENS);
        bool fits =
            dtype_in(operand->dtype, DTYPES_HALF) && (operand->dtype == q->dtype || VIEWS[i] == DECODE_OUT);
        if (tensor_present(operand) && (!fits || !view_has_aligned_rows(&view, GRAIN)))
            return fail(error, KILN_UNSUPPORTED,
                        "%s is not in q's 16-bit dtype, with rows on 16-byte boundaries",
                        OPERANDS[VIEWS[i]].name);
    }
    return !tensor_present(frequencies) ||
           (frequencies->dtype == KILN_F32 && (frequencies->shape[0] <= 1 || frequencies->strides[0] == 1)) ||
           fail(error, KILN_UNSUPPORTED, "frequencies is not dense f32");
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[DECODE_OPERANDS] = {
        [DECODE_Q] = "THD",         [DECODE_K] = "TGD",        [DECODE_V] = "TGD",
        [DECODE_FREQUENCIES] = "F", [DECODE_K_CACHE] = "NPGD", [DECODE_V_CACHE] = "MPGD"};
    if (!call_check_axes(call, AXES, error) || !check_views(call, error))
        return false;
    outputs[DECODE_K_CACHE] = call->operands[DECODE_K_CACHE];
    outputs[DECODE_V_CACHE] = call->operands[DECODE_V_CACHE];
    const struct tensor *q = &call->operands[DECODE_Q], *out = &call->operands[DECODE_OUT];
    outputs[DECODE_OUT] = tensor_like(q, tensor_present(out) ? out->dtype : q->dtype);
    struct decode_problem problem = decode_problem_of(call);
    return check_sizes(&problem, error);
}

/* The lengths are not known here, so it counts short sequences. */
static struct op_cost cost(const struct call *call) {
    return (struct op_cost){
        .flops = 4.0 * DECODE_SHORT_KEYS * (double)tensor_elements(&call->operands[DECODE_Q]),
        .bytes = 4.0 * DECODE_SHORT_KEYS * (double)tensor_elements(&call->operands[DECODE_K])};
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct decode_problem problem = decode_problem_of(call);
    return problem.rows == 0 || planner->solve(planner, &decode_family, &problem, error);
}

const struct op decode_step_op = {
    .name = "decode_step",
    .summary = "rope, kv_append and paged_attention for one token of each of several caches",
    .operands = OPERANDS,
    .operand_count = DECODE_OPERANDS,
    .params = PARAMS,
    .param_count = DECODE_PARAMS,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = decode_reference,
};
