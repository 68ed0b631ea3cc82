/* Reading a call of an attention op, and its cost. */
#include "kernels/ops/attention.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"

static const struct tensor *operand(const struct call *call, const char *name) {
    static const struct tensor ABSENT;
    int index = op_operand_index(call->op, name);
    return index < 0 ? &ABSENT : &call->operands[index];
}

static struct param_value param(const struct call *call, const char *name) {
    for (int i = 0; i < call->op->param_count; i++)
        if (strcmp(name, call->op->params[i].name) == 0)
            return call->params[i];
    return (struct param_value){0};
}

struct name {
    char text[CALL_NAME_SIZE];
};

static struct name joined(const char *prefix, const char *suffix) {
    struct name whole;
    snprintf(whole.text, sizeof whole.text, "%s%s", prefix, suffix);
    return whole;
}

static struct scaled read_cache(const struct call *call, struct attention_source source) {
    struct param_value block = param(call, joined(source.prefix, "block").text);
    return (struct scaled){source.name,
                           source.prefix,
                           operand(call, source.name),
                           operand(call, joined(source.prefix, "scale").text),
                           operand(call, joined(source.prefix, "zero").text),
                           block.pair[0],
                           block.pair[1]};
}

static void read_sizes(struct attention *a) {
    bool paged = tensor_present(a->block_table);
    a->batch = (paged ? a->block_table : a->q)->shape[0];
    a->queries = size_from_end(a->q, 3);
    a->heads = size_from_end(a->q, 2);
    a->qk_size = size_from_end(a->q, 1);
    a->rope_size = tensor_present(a->q_rope) ? size_from_end(a->q_rope, 1) : 0;
    a->page_size = paged ? a->k.values->shape[1] : 0;
    a->keys = paged ? a->page_size * size_from_end(a->block_table, 1) : a->k.values->shape[1];
    if (attention_is_latent(a)) {
        a->kv_heads = a->heads;
        a->latent_size = a->w_uk->shape[0];
        a->v_size = size_from_end(a->w_uv, 1) / larger(a->heads, 1);
    } else {
        a->kv_heads = size_from_end(a->k.values, 2);
        a->v_size = size_from_end(a->v.values, 1);
    }
}

/* It stays f32, which is refused, when no operand is narrower. */
static kiln_dtype precision_of(const struct attention *a) {
    const struct tensor *operands[] = {a->q, a->w_uk, a->k.values, a->v.values, a->k_rope};
    for (size_t i = 0; i < sizeof operands / sizeof(const struct tensor *); i++)
        if (dtype_in(operands[i]->dtype, DTYPES_HALF))
            return operands[i]->dtype;
    return dtype_in(a->k.values->dtype, DTYPES_QUANTIZED) ? KILN_BF16 : KILN_F32;
}

struct attention attention_read(const struct call *call) {
    const struct attention_sources *sources = call->op->detail;
    struct attention a = {
        .call = call,
        .q = operand(call, "q"),
        .q_rope = operand(call, "q_rope"),
        .k_rope = operand(call, "k_rope"),
        .mask = operand(call, "mask"),
        .sinks = operand(call, "sinks"),
        .alibi_slopes = operand(call, "alibi_slopes"),
        .gate = operand(call, "gate"),
        .out = operand(call, "out"),
        .lse = operand(call, "lse"),
        .q_offsets = operand(call, "q_offsets"),
        .kv_lens = operand(call, "kv_lens"),
        .block_table = operand(call, "block_table"),
        .block_indices = operand(call, "block_indices"),
        .k = read_cache(call, sources->keys),
        .v = read_cache(call, sources->values),
        .w_uk = operand(call, "w_uk"),
        .w_uv = operand(call, "w_uv"),
        .w_dkv = operand(call, "w_dkv"),
        .causal = param(call, "causal").integer != 0,
        .window = param(call, "window").integer,
        .block_size = param(call, "block").integer,
        .softcap = param(call, "softcap").real,
        .out_dtype = (kiln_dtype)param(call, "out_dtype").integer,
    };
    read_sizes(&a);
    a.precision = precision_of(&a);
    struct param_value scale = param(call, "scale");
    a.scale = scale.given ? scale.real : 1 / sqrt((double)larger(a.qk_size + a.rope_size, 1));
    return a;
}

/* The most keys that one query sees, on average. Lengths lie in device memory, so each counts as the longest
 * that its table allows. */
static double keys_seen(const struct attention *a) {
    int64_t keys = a->keys;
    if (a->causal && !tensor_present(a->q_offsets))
        keys -= smaller(a->queries, keys) / 2;
    if (a->window)
        keys = smaller(keys, a->window);
    if (tensor_present(a->block_indices))
        keys = smaller(keys, size_from_end(a->block_indices, 1) * a->block_size);
    return (double)keys;
}

/* A paged cache may be far larger than what one call reads of it. */
static double cache_bytes(const struct tensor *cache, double reach) {
    double slots = (double)cache->shape[0] * (double)cache->shape[1];
    return slots > reach ? stored_bytes(cache) * reach / slots : stored_bytes(cache);
}

struct op_cost attention_cost_of(const struct attention *attention, double scores, double keys_read) {
    const struct attention a = *attention;
    const struct call *call = a.call;
    double rows = (double)a.queries * (double)a.heads * (tensor_present(a.q_offsets) ? 1 : (double)a.batch);
    double width = (double)(a.qk_size + a.v_size), latent = (double)a.latent_size;
    /* A score costs something even with no columns, or job_flops would not bound a call. */
    double per_score =
        fmax((double)a.rope_size + (attention_is_latent(&a) ? 2 * latent : width), ATTENTION_SIZE_GRAIN);
    struct op_cost cost = {.flops = 2 * (double)a.heads * scores * per_score};
    cost.flops += 2 * rows * width * latent;
    if (tensor_present(a.w_dkv))
        cost.flops += 2 * (double)tensor_elements(a.k.values) * latent;
    for (const struct tensor *each = call->operands; each < call->operands + call->op->operand_count;
         each++) {
        bool is_cache = each == a.k.values || each == a.v.values || each == a.k_rope;
        cost.bytes += is_cache ? cache_bytes(each, keys_read) : stored_bytes(each);
    }
    return cost;
}

struct op_cost attention_cost(const struct call *call) {
    struct attention a = attention_read(call);
    double tokens = (double)a.queries * (tensor_present(a.q_offsets) ? 1 : (double)a.batch);
    int64_t reach = a.window ? smaller(a.keys, a.window + a.queries) : a.keys;
    return attention_cost_of(&a, tokens * keys_seen(&a), (double)a.batch * (double)reach);
}
