/* The specimens of the attention ops, kv_append and delta_rule. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/specimen.h"

enum {
    QUERIES = 2,
    HEADS = 2,
    VALUE_COLUMNS = 8,
};

/* The first sequence has pages of its own, so that later ones do not change its keys. Pages are shared only
 * when there are too few. */
static void arrange_pages(const struct attention *a) {
    int64_t pages = a->k.values->shape[0], width = a->block_table->shape[1], all = 0, first = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t sequence = 0, taken = 0; sequence < a->batch; sequence++) {
            int64_t keys = clamp(index_get(a->kv_lens, sequence), 0, a->keys);
            int64_t used = divide_up(keys, larger(a->page_size, 1));
            if (pass == 0) {
                first = sequence ? first : smaller(used, pages);
                all = smaller(all + used, pages);
                continue;
            }
            for (int64_t i = 0; i < width; i++) {
                bool is_first = sequence == 0 || all == first;
                int64_t page = is_first ? index_jumbled(i, first) : first + index_jumbled(taken, all - first);
                index_set(a->block_table, sequence * width + i, page);
                taken += !is_first && i < used;
            }
        }
    }
}

/* Each list has the latest block that its queries see, and others from before it. */
static void arrange_blocks(const struct attention *a) {
    int64_t length = a->block_indices->shape[3], query_blocks = a->block_indices->shape[2];
    for (int64_t i = 0; i < tensor_elements(a->block_indices); i++) {
        int64_t list = i / length, place = i % length;
        int64_t end = a->causal ? a->keys - a->queries + (list % query_blocks + 1) * a->block_size : a->keys;
        int64_t seen = divide_up(clamp(end, 0, a->keys), a->block_size);
        int64_t earlier = index_jumbled(list + place, seen - 1);
        index_set(a->block_indices, i, place >= seen ? -1 : place == 0 ? seen - 1 : earlier);
    }
}

static void arrange(const struct call *call, uint32_t given) {
    struct attention a = attention_read(call);
    if (tensor_present(a.block_indices))
        arrange_blocks(&a);
    if (tensor_present(a.q_offsets) && !call_marks(call, given, a.q_offsets))
        index_divide(a.q_offsets, a.queries);
    if (!tensor_present(a.block_table))
        return;
    int64_t pages = a.k.values->shape[0];
    for (int64_t i = 0; !call_marks(call, given, a.kv_lens) && i < a.batch; i++)
        index_set(a.kv_lens, i, smaller(a.keys, divide_up(pages, a.batch) * a.page_size));
    arrange_pages(&a);
}

static struct op_cost cost(const struct call *call) {
    struct attention a = attention_read(call);
    if (!tensor_present(a.kv_lens))
        return attention_cost(call);
    double scores = 0, keys_read = 0;
    for (int64_t i = 0; i < a.batch; i++) {
        int64_t keys = clamp(index_get(a.kv_lens, i), 0, a.keys), queries = a.queries;
        if (tensor_present(a.q_offsets))
            queries = clamp(index_get(a.q_offsets, i + 1) - index_get(a.q_offsets, i), 0, a.queries);
        int64_t seen = a.causal ? keys - smaller(queries, keys) / 2 : keys;
        scores += (double)queries * (double)(a.window ? smaller(seen, a.window) : seen);
        keys_read += queries ? (double)(a.window ? smaller(keys, a.window + queries) : keys) : 0;
    }
    return attention_cost_of(&a, scores, keys_read);
}

/* `back` counts in q, where heads are 2, tokens 3 and sequences 4. */
static void slice_queries(struct call *call, const struct attention *a, int back, struct window window) {
    const struct tensor *like_q[] = {a->q, a->q_rope, a->gate, a->out};
    for (size_t i = 0; i < sizeof like_q / sizeof(const struct tensor *); i++)
        slice_axis(call, like_q[i], back, window);
    int in_scores = back == 4 ? 4 : 5 - back;
    slice_axis(call, a->mask, in_scores, window);
    slice_axis(call, a->lse, in_scores - 1, window);
}

static void slice_keys(struct call *call, const struct attention *a, int back, struct window window) {
    slice_scaled(call, &a->k, back, window);
    if (a->v.values != a->k.values)
        slice_scaled(call, &a->v, back, window);
    slice_axis(call, a->k_rope, back, window);
}

static void slice_heads(struct call *call, struct slicer *slicer, const struct attention *a) {
    int64_t group = a->heads / a->kv_heads;
    struct window heads = slicer_pick(slicer, a->heads, smaller(HEADS, group), group);
    slice_queries(call, a, 2, heads);
    slice_axis(call, a->sinks, 1, heads);
    slice_axis(call, a->alibi_slopes, 1, heads);
    slice_axis(call, a->block_indices, 3, heads);
    slice_axis(call, a->w_uk, 1, (struct window){heads.first * a->qk_size, a->qk_size});
    slice_axis(call, a->w_uv, 1, (struct window){heads.first * a->v_size, a->v_size});
    if (!attention_is_latent(a))
        slice_keys(call, a, 2, (struct window){heads.first / group, 1});
}

/* Queries count their positions from the last key, so dropping later queries drops as many keys. */
static void slice(struct call *call, struct slicer *slicer) {
    struct attention a = attention_read(call);
    bool is_ragged = tensor_present(a.q_offsets), is_paged = tensor_present(a.block_table);
    int64_t most = a.block_size == 1 ? 1 : QUERIES, sequence = slicer_pick(slicer, a.batch, 1, 1).first;
    struct window tokens = is_ragged ? slicer_pick_group(slicer, a.q_offsets, most, 1, &sequence)
                                     : slicer_pick(slicer, a.queries, most, a.block_size);
    int64_t start = is_ragged ? index_get(a.q_offsets, sequence) : 0;
    int64_t queries = is_ragged ? index_get(a.q_offsets, sequence + 1) - start : a.queries;
    int64_t keys = is_paged ? index_get(a.kv_lens, sequence) : a.keys;
    if (!a.causal && tensor_present(a.alibi_slopes))
        tokens = (struct window){queries - 1, 1};
    if (a.causal)
        keys = larger(keys - (queries - tokens.first - tokens.count), 0);

    struct window one = {sequence, 1};
    slice_heads(call, slicer, &a);
    slice_queries(call, &a, 4, one);
    slice_queries(call, &a, 3, (struct window){start + tokens.first, tokens.count});
    slice_axis(call, a.block_indices, 4, one);
    slice_axis(call, a.block_indices, 2, (struct window){tokens.first / larger(a.block_size, 1), 1});
    if (is_ragged)
        slice_set_list(call, slicer, a.q_offsets, 2, (const int64_t[]){0, tokens.count});
    if (is_paged) {
        slice_axis(call, a.block_table, 2, one);
        slice_set_list(call, slicer, a.kv_lens, 1, &keys);
        return;
    }
    slice_keys(call, &a, a.k.values->rank, one);
    const struct tensor *caches[] = {a.k.values, a.v.values, a.k_rope};
    for (size_t i = 0; i < sizeof caches / sizeof(const struct tensor *); i++)
        if (tensor_present(caches[i]))
            call->operands[caches[i] - call->operands].shape[1] = keys;
}

const struct specimen ATTENTION_SPECIMEN = {
    .weights = "w_uk w_uv w_dkv sinks alibi_slopes",
    .spreads = (const struct named_spread[]){{"alibi_slopes", .spread = {.low = 0x1p-8, .high = 0.5}}, {0}},
    .row_axes = 2,
    .arrange = arrange,
    .cost = cost,
    .slice = slice,
};

static void arrange_slots(const struct call *call, uint32_t given) {
    const struct tensor *slots = operand_named(call, "slots");
    const int64_t *cache = operand_named(call, "k_cache")->shape, pages = cache[0], page = cache[1];
    for (int64_t i = 0; !call_marks(call, given, slots) && i < slots->shape[0]; i++)
        index_set(slots, i, pages && page ? index_jumbled(i / page, pages) * page + i % page : -1);
}

/* One slot of the caches, with the last token that goes there. */
static void slice_slot(struct call *call, struct slicer *slicer) {
    const struct tensor *slots = operand_named(call, "slots");
    int64_t token = slots->shape[0] - 1, page = operand_named(call, "k_cache")->shape[1];
    int64_t slot = larger(index_get(slots, slicer_pick(slicer, token + 1, 1, 1).first), 0);
    while (token > 0 && index_get(slots, token) != slot)
        token--;
    slice_set_list(call, slicer, slots, 1, (const int64_t[]){index_get(slots, token) == slot ? 0 : -1});
    for (int side = 0; side < 2; side++) {
        struct scaled cache = scaled_named(call, side ? "v_cache" : "k_cache");
        slice_axis(call, operand_named(call, side ? "v" : "k"), 3, (struct window){token, 1});
        slice_scaled(call, &cache, 4, (struct window){slot / page, 1});
        slice_scaled(call, &cache, 3, (struct window){slot % page, 1});
    }
}

const struct specimen APPEND_SPECIMEN = {.arrange = arrange_slots, .slice = slice_slot};

/* Every token, for a few columns of one head's state. */
static void slice_state(struct call *call, struct slicer *slicer) {
    const struct tensor *v = operand_named(call, "v");
    struct window sequence = slicer_pick(slicer, v->shape[0], 1, 1);
    struct window head = slicer_pick(slicer, v->shape[2], 1, 1);
    struct window columns = slicer_pick(slicer, v->shape[3], VALUE_COLUMNS, 1);
    static const struct {
        const char *name;
        int head, columns; /* places from the end; 0 for none */
    } AXES[] = {{"q", 2, 0}, {"k", 2, 0},   {"v", 2, 1},     {"beta", 1, 0},
                {"g", 1, 0}, {"out", 2, 1}, {"state", 3, 1}, {"state_out", 3, 1}};
    for (size_t i = 0; i < sizeof AXES / sizeof *AXES; i++) {
        const struct tensor *operand = operand_named(call, AXES[i].name);
        slice_axis(call, operand, operand->rank, sequence);
        slice_axis(call, operand, AXES[i].head, head);
        if (AXES[i].columns)
            slice_axis(call, operand, AXES[i].columns, columns);
    }
}

const struct specimen DELTA_SPECIMEN = {
    .spreads = (const struct named_spread[]){{"q", .is_unit = true},
                                             {"k", .is_unit = true},
                                             {"beta", .spread = {.low = 0.1, .high = 0.9}},
                                             {"g", .spread = {.low = -0.1, .high = 0}},
                                             {0}},
    .row_axes = 2,
    .slice = slice_state,
};
