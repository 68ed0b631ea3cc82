/* Ops that move values: CPY, DUP, CONT and GET_ROWS. */
#include "client/ggml/rules.h"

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

/* For a node whose result is its source's matrix. */
static bool pass_on(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor matrix) {
    if (!lower_is_internal(lowering, node) || !lower_is_internal(lowering, node->src[0]) ||
        matrix.dtype != lower_dtype(lowering, node))
        return lower_copy(lowering, matrix, view_last(lower_output(lowering, node), 2));
    lower_place(lowering, node, matrix);
    return true;
}

/* Source 0 is [B, C, rows, D], and source 1 has the ids as [B, C, n]. */
bool lower_get_rows(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *table = node->src[0], *ids = node->src[1];
    /* With one token, a router's weights are told from a table by their rows of one element. */
    if (table->ne[2] * table->ne[3] > 1 || table->ne[0] == 1 || table->type == GG_I32)
        return lower_gather_rows(lowering, node);
    if (node_elements(ids) != ids->ne[0] || ids->type != GG_I32 ||
        !node_in(table, DTYPES_PLAIN | DTYPES_BLOCKED))
        return false;
    kiln_tensor weight = view_last(lower_view(lowering, table), 2);
    /* llama.cpp picks the rows that need logits. Taking them all can merge, where a look-up could not. */
    if (ids->ne[0] == table->ne[1] && ids->ne[0] == lower_tokens(lowering) && node_in(table, DTYPES_PLAIN) &&
        lower_counts_up(lowering, ids))
        return pass_on(lowering, node, weight);
    kiln_tensor out = view_last(lower_output(lowering, node), 2);
    return lower_emit(lowering, "embedding",
                      OPERANDS(IN("weight", weight), IN_ROWS("ids", view_last(lower_view(lowering, ids), 1)),
                               OUT_ROWS("out", out)),
                      NULL);
}
