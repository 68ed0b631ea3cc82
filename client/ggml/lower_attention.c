/* FLASH_ATTN_EXT. Its sources are q [B, H, T, D], k and v [B, Hkv, S, D], a mask [B, H, T, S] that tiles, and
 * sinks. Its result is [B, T, H, Dv]. */
#include "client/ggml/rules.h"

#include <math.h>

enum {
    Q,
    K,
    V,
    MASK,
    SINKS
};

enum {
    SCALE,
    ALIBI_BIAS,
    SOFTCAP
};

enum {
    SIZE_GRAIN = 8,
    MOST_SIZE = 576
};

/* In kiln's order of axes: [B, T, H, D]. */
struct attention {
    const struct gg_tensor *node, *mask;
    kiln_tensor q, sinks, out;
    int64_t window;
};

kiln_dtype flash_attention_rounds(const struct gg_tensor *node, int source, kiln_dtype own) {
    (void)own;
    return source == Q ? node_dtype(node->src[K]) : KILN_F32;
}

static bool is_head_size(int64_t size) {
    return size % SIZE_GRAIN == 0 && size <= MOST_SIZE;
}

static bool is_supported(const struct gg_tensor *node) {
    const struct gg_tensor *q = node->src[Q], *k = node->src[K], *v = node->src[V], *mask = node->src[MASK];
    float softcap = node_real(node, SOFTCAP);
    if (mask &&
        (!node_in(mask, DTYPES_PLAIN) || mask->ne[0] < k->ne[1] || mask->ne[1] < q->ne[1] ||
         (mask->ne[2] != 1 && mask->ne[2] != q->ne[2]) || (mask->ne[3] != 1 && mask->ne[3] != q->ne[3])))
        return false;
    return node_in(q, DTYPES_PLAIN) && node_in(k, DTYPES_HALF) && v->type == k->type &&
           is_head_size(k->ne[0]) && is_head_size(v->ne[0]) && q->ne[2] <= MOST_HEADS &&
           v->ne[1] == k->ne[1] && v->ne[2] == k->ne[2] && q->ne[2] % k->ne[2] == 0 && k->ne[3] == q->ne[3] &&
           v->ne[3] == q->ne[3] && isfinite(node_real(node, SCALE)) &&
           (softcap == 0 || (softcap >= 1e-6F && softcap <= 1e6F)) &&
           (!node->src[SINKS] || node_in(node->src[SINKS], DTYPES_PLAIN));
}

/* llama.cpp may round an f32 mask to f16 in the graph. kiln reads either, and the host only the input. */
static const struct gg_tensor *mask_of(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *mask = node->src[MASK];
    bool is_cast = mask && lower_last_writer(lowering, mask) == mask && rule_of(mask)->lower == lower_cpy &&
                   mask->src[0]->type == GG_F32 && node_same_shape(mask, mask->src[0]) &&
                   lower_peek_input(lowering, mask->src[0]);
    return is_cast ? mask->src[0] : mask;
}

/* `cache` and `lists` are paged_attention's; `mask` may be absent. */
static bool attend_paged(struct lowering *lowering, const struct attention *attention,
                         const kiln_tensor *caches, kiln_tensor lists, kiln_tensor table, kiln_tensor mask) {
    const struct gg_tensor *node = attention->node;
    return lower_emit(lowering, "paged_attention",
                      OPERANDS(IN_ROWS("q", view_last(attention->q, 3)), IN("k_cache", caches[0]),
                               IN("v_cache", caches[1]), IN("block_table", view_repeat(table, 0, 1)),
                               IN("q_offsets", view_slice(lists, 0, CELLS_Q_OFFSETS, 2)),
                               IN("kv_lens", view_slice(lists, 0, CELLS_KV_LENS, 1)), IN_ROWS("mask", mask),
                               IN("sinks", attention->sinks), OUT_ROWS("out", view_last(attention->out, 3))),
                      PARAMS(REAL("scale", node_real(node, SCALE)), REAL("softcap", node_real(node, SOFTCAP)),
                             INTEGER("causal", !mask.dtype), INTEGER("window", attention->window)));
}

/* The SET_ROWS that has just put this batch's tokens into the cache, if both see it as the same rows of whole
 * heads. */
static const struct gg_tensor *append_to(struct lowering *lowering, const struct gg_tensor *cache,
                                         int64_t tokens) {
    const struct gg_tensor *append = lower_last_writer(lowering, cache);
    const struct rule *maker = rule_of(node_root(cache)); /* a cache is no result of the graph */
    if (!append || rule_of(append)->lower != lower_set_rows || !maker || maker->lower)
        return NULL;
    size_t element = (size_t)dtype_size(node_dtype(cache)), pitch = append->nb[1];
    const struct gg_tensor *rows = append->src[1];
    bool fits = append->type == cache->type && append->ne[0] == cache->ne[0] * cache->ne[2] &&
                append->ne[2] * append->ne[3] == 1 && cache->nb[0] == element && cache->nb[1] == pitch &&
                (cache->ne[2] == 1 || cache->nb[2] == (size_t)cache->ne[0] * element) &&
                cache->data >= append->data && (size_t)(cache->data - append->data) % pitch == 0 &&
                append->ne[1] <= INT32_MAX;
    return fits && rows->type == GG_I64 && rows->ne[0] == tokens && rows->nb[0] == sizeof(int64_t) &&
                   lower_peek_input(lowering, rows) && lower_can_wait(lowering, append)
               ? append
               : NULL;
}

static int64_t first_row_of(const struct gg_tensor *cache, const struct gg_tensor *append) {
    return (cache->data - append->data) / (int64_t)append->nb[1];
}

static bool find_cells(struct lowering *lowering, const struct attention *attention,
                       const struct gg_tensor **appends, struct cells *cells) {
    const struct gg_tensor *mask = attention->mask, *k = attention->node->src[K],
                           *v = attention->node->src[V];
    int64_t tokens = attention->q.shape[1], size = dtype_size(node_dtype(mask));
    appends[0] = append_to(lowering, k, tokens);
    appends[1] = append_to(lowering, v, tokens);
    if (!appends[0] || !appends[1] || node_root(k) == node_root(v) || mask->type == GG_BF16 ||
        mask->nb[0] != (size_t)size || appends[0]->ne[1] != appends[1]->ne[1] ||
        first_row_of(k, appends[0]) != first_row_of(v, appends[1]))
        return false;
    *cells = (struct cells){.mask = lower_peek_input(lowering, mask),
                            .rows = {lower_peek_input(lowering, appends[0]->src[1]),
                                     lower_peek_input(lowering, appends[1]->src[1])},
                            .element_size = size,
                            .pitch = (int64_t)mask->nb[1],
                            .tokens = tokens,
                            .width = k->ne[1],
                            .first_row = first_row_of(k, appends[0]),
                            .row_count = appends[0]->ne[1]};
    return cells->mask != NULL;
}

static void bring_rope(struct lowering *lowering, const struct gg_tensor *heads) {
    const struct gg_tensor *rope = lower_last_writer(lowering, heads);
    if (rope && rule_of(rope)->lower == lower_rope && lower_can_wait(lowering, rope))
        lower_postpone(lowering, rope);
}

/* One sequence in consecutive cells. Its ropes, its append and its attention are recorded next to each other,
 * and for one token the daemon makes them a single kernel. */
static bool attend_to_run(struct lowering *lowering, const struct attention *attention) {
    const struct gg_tensor *node = attention->node, *appends[2];
    struct cells cells;
    kiln_tensor lists, fresh[2], caches[2];
    if (!find_cells(lowering, attention, appends, &cells))
        return false;
    struct paging paging = lower_cells(lowering, &cells, &lists);
    int64_t shift = paging.shift;
    if (shift == CELLS_NO_RUN)
        return false;
    for (int i = 0; i < 2; i++) {
        int64_t size = node->src[K + i]->ne[0], rows = (cells.row_count - shift) / CELLS_PAGE * CELLS_PAGE;
        kiln_tensor cache = view_slice(view_last(lower_view(lowering, appends[i]), 2), 0, shift, rows);
        caches[i] = view_split(view_split(cache, 1, size), 0, CELLS_PAGE);
        lower_retract(lowering, appends[i]);
        fresh[i] = view_split(view_last(lower_view(lowering, appends[i]->src[0]), 2), 1, size);
    }
    bring_rope(lowering, node->src[Q]);
    bring_rope(lowering, appends[0]->src[0]);
    lower_emit(lowering, "kv_append",
               OPERANDS(IN_ROWS("k", fresh[0]), IN_ROWS("v", fresh[1]),
                        IN_ROWS("slots", view_slice(lists, 0, CELLS_SLOTS, cells.tokens)),
                        OUT("k_cache", caches[0]), OUT("v_cache", caches[1])),
               NULL);
    kiln_tensor table = view_slice(lists, 0, CELLS_SLOTS + cells.tokens, cells_table_width(&cells));
    struct attention paged = *attention;
    paged.window = paging.window;
    bool narrows = cells.tokens == 1 && paged.out.dtype == KILN_F32; /* that kernel's results have 16 bits */
    if (narrows)
        paged.out = lower_temporary(lowering, caches[0].dtype, paged.out.rank, paged.out.shape);
    return attend_paged(lowering, &paged, caches, lists, table, (kiln_tensor){0}) &&
           (!narrows || lower_copy(lowering, paged.out, attention->out));
}

/* ggml's ALiBi multiplies the mask, which holds the distances, by a slope for each head. */
static kiln_tensor apply_slopes(struct lowering *lowering, kiln_tensor mask, int64_t heads, double bias) {
    kiln_tensor by_head = lower_slopes(lowering, heads, bias);
    kiln_tensor out =
        lower_temporary(lowering, KILN_F32, SHAPE(mask.shape[0], heads, mask.shape[2], mask.shape[3]));
    lower_emit(lowering, "mul", OPERANDS(IN("a", mask), IN("b", by_head), OUT("out", out)), NULL);
    return out;
}

static bool attend_by_mask(struct lowering *lowering, const struct attention *attention, bool is_plain) {
    const struct gg_tensor *node = attention->node;
    int64_t tokens = attention->q.shape[1], keys = node->src[K]->ne[1];
    kiln_tensor mask = {0}, caches[2];
    for (int i = 0; i < 2; i++)
        caches[i] = view_swap(lower_view(lowering, node->src[K + i]), 1, 2);
    if (attention->mask) {
        lower_send_ahead(lowering, attention->mask);
        mask = view_slice(view_slice(lower_view(lowering, attention->mask), 2, 0, tokens), 3, 0, keys);
    }
    if (attention->mask && node_real(node, ALIBI_BIAS) > 0)
        mask = apply_slopes(lowering, mask, attention->q.shape[2], node_real(node, ALIBI_BIAS));
    /* With the cache as one page the tokens come first, so the products on either side can merge. */
    if (is_plain && tokens == lower_tokens(lowering)) {
        const int32_t numbers[] = {[CELLS_Q_OFFSETS + 1] = (int32_t)tokens, [CELLS_KV_LENS] = (int32_t)keys};
        kiln_tensor lists = lower_private_list(lowering, sizeof numbers / sizeof *numbers, numbers);
        return attend_paged(lowering, attention, caches, lists, view_slice(lists, 0, CELLS_Q_OFFSETS, 1),
                            view_last(mask, 2));
    }
    return lower_emit(
        lowering, "attention",
        OPERANDS(IN_ROWS("q", attention->q), IN_ROWS("k", caches[0]), IN_ROWS("v", caches[1]),
                 {"mask", mask, mask.shape[0] == attention->q.shape[0] ? OPERAND_BY_ROWS : 0},
                 IN("sinks", attention->sinks), OUT_ROWS("out", attention->out)),
        PARAMS(REAL("scale", node_real(node, SCALE)), REAL("softcap", node_real(node, SOFTCAP))));
}

bool lower_flash_attention(struct lowering *lowering, const struct gg_tensor *node) {
    if (!is_supported(node))
        return false;
    struct attention attention = {node, mask_of(lowering, node),
                                  view_swap(lower_view(lowering, node->src[Q]), 1, 2),
                                  .out = lower_output(lowering, node)};
    if (attention.q.dtype != KILN_F32)
        attention.q = lower_convert(lowering, attention.q, node_dtype(node->src[K]));
    if (node->src[SINKS])
        attention.sinks = view_last(lower_view(lowering, node->src[SINKS]), 1);
    bool is_plain = attention.mask && attention.mask->ne[2] == 1 && node->ne[3] == 1 &&
                    !(node_real(node, ALIBI_BIAS) > 0);
    return (is_plain && attend_to_run(lowering, &attention)) ||
           attend_by_mask(lowering, &attention, is_plain);
}
