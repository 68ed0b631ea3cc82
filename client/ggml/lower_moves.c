/* Ops that move values: CPY, DUP, CONT, GET_ROWS and SET_ROWS. */
#include "client/ggml/rules.h"

enum {
    MOST_SCATTERS = 256 /* matrices of one SET_ROWS, each of which takes an op */
};

/* The same memory, with each block as a row of bytes. */
static kiln_tensor as_bytes(kiln_tensor view) {
    for (uint32_t axis = 0; axis + 1 < view.rank; axis++)
        view.strides[axis] = bytes_of(view.dtype, view.strides[axis]);
    view.shape[view.rank - 1] = bytes_of(view.dtype, view.shape[view.rank - 1]);
    view.dtype = KILN_U8;
    return view;
}

/* The shapes may differ: elements keep their row-major order. */
bool lower_cpy(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *source = node->src[0];
    bool blocked = node_in(source, DTYPES_BLOCKED) || node_in(node, DTYPES_BLOCKED);
    if (blocked && source->type != node->type && !node_in(node, DTYPES_PLAIN))
        return false;
    bool goes_straight = node->view_src && node->view_src != node_root(source);
    kiln_tensor from = lower_view(lowering, source);
    kiln_tensor to = goes_straight ? lower_view(lowering, node) : lower_output(lowering, node);
    if (blocked && source->type == node->type) {
        from = as_bytes(from);
        to = as_bytes(to);
    } else if (blocked) {
        kiln_tensor values = lower_temporary(lowering, KILN_F32, from.rank, from.shape);
        lower_emit(lowering, "dequantize", OPERANDS(IN("q", from), OUT("out", values)), NULL);
        from = values;
    }
    if (!node_same_shape(source, node) && view_is_dense(&to))
        to = view_reshape(to, from.rank, from.shape);
    else if (!node_same_shape(source, node))
        from = view_reshape(lower_dense(lowering, from), to.rank, to.shape);
    return lower_copy(lowering, from, to);
}

/* Source 0 is [B, C, rows, D], and source 1 has the ids as [B, C, n]. */
bool lower_get_rows(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *table = node->src[0], *ids = node->src[1];
    if (table->ne[2] * table->ne[3] > 1 || node_elements(ids) != ids->ne[0] || ids->type != GG_I32 ||
        !(node_in(table, DTYPES_PLAIN | DTYPES_BLOCKED) || table->type == GG_I32))
        return false;
    kiln_tensor weight = view_last(lower_view(lowering, table), 2),
                out = view_last(lower_output(lowering, node), 2);
    /* llama.cpp picks the rows that need logits. A copy of them all can merge, where a look-up could not. */
    if (ids->ne[0] == table->ne[1] && ids->ne[0] == lower_tokens(lowering) && node_in(table, DTYPES_PLAIN) &&
        lower_counts_up(lowering, ids))
        return lower_copy(lowering, weight, out);
    if (table->type == GG_I32) /* a look-up within one dtype keeps the bits */
        weight.dtype = out.dtype = KILN_F32;
    return lower_emit(lowering, "embedding",
                      OPERANDS(IN("weight", weight), IN_ROWS("ids", view_last(lower_view(lowering, ids), 1)),
                               OUT_ROWS("out", out)),
                      NULL);
}

kiln_dtype set_rows_rounds(const struct gg_tensor *node, int source, kiln_dtype own) {
    (void)own;
    return source == 0 && node_in(node, DTYPES_HALF) ? node_dtype(node) : KILN_F32;
}

/* As keys of one head, in a cache of one page, with values that have no columns. */
static void scatter(struct lowering *lowering, kiln_tensor rows, kiln_tensor slots, kiln_tensor matrix) {
    kiln_tensor k = view_repeat(rows, 1, 1), cache = view_repeat(view_repeat(matrix, 1, 1), 0, 1);
    lower_emit(lowering, "kv_append",
               OPERANDS(IN_ROWS("k", k), IN_ROWS("v", view_slice(k, 2, 0, 0)), IN_ROWS("slots", slots),
                        OUT("k_cache", cache), OUT("v_cache", view_slice(cache, 3, 0, 0))),
               NULL);
}

/* Source 0 is [B, C, n, D], and source 1 has the rows' places as [1, B', C', n], which tiles. */
bool lower_set_rows(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *source = node->src[0];
    if (!node_in(node, DTYPES_PLAIN) || !node_in(source, DTYPES_PLAIN) ||
        !node_in(node->src[1], DTYPES_INDEX) || node->ne[2] * node->ne[3] > MOST_SCATTERS ||
        node_root(source) == node_root(node))
        return false;
    kiln_tensor rows = lower_view(lowering, source), slots = view_last(lower_view(lowering, node->src[1]), 3);
    kiln_tensor target = lower_view(lowering, node);
    for (int64_t b = 0; b < node->ne[3]; b++)
        for (int64_t c = 0; c < node->ne[2]; c++)
            scatter(lowering, view_at(view_at(rows, 0, b), 0, c),
                    view_at(view_at(slots, 0, b % slots.shape[0]), 0, c % slots.shape[1]),
                    view_at(view_at(target, 0, b), 0, c));
    return true;
}
