/* Moving rows by ids, and joining and repeating tensors. */
#include "client/ggml/rules.h"

enum {
    DTYPES_MOVED = DTYPES_PLAIN | DTYPES_INDEX
};

/* Ids from a router cannot be checked before a pass, so a bad one gives NaN. */
bool lower_gather_rows(struct lowering *lowering, const struct gg_tensor *node) {
    if (!node_in(node->src[0], DTYPES_MOVED) || node_elements(node) > MOST_INDEXED)
        return false;
    const uint32_t rank = node->ne[3] > 1 ? GG_AXES : GG_AXES - 1;
    kiln_tensor ids = view_last(lower_view(lowering, node->src[1]), rank - 1);
    return lower_emit(lowering, "gather",
                      OPERANDS(IN_ROWS("x", view_last(lower_view(lowering, node->src[0]), rank)),
                               IN_ROWS("ids", view_repeat(ids, rank - 1, node->ne[0])),
                               OUT_ROWS("out", view_last(lower_output(lowering, node), rank))),
                      PARAMS(INTEGER("dim", -2), INTEGER("checked", 0)));
}

kiln_dtype set_rows_rounds(const struct gg_tensor *node, int source, kiln_dtype own) {
    (void)own;
    return source == 0 && node_in(node, DTYPES_HALF) ? node_dtype(node) : KILN_F32;
}

/* Each token has a row, or in a transposed cache several. The tokens come first, so that the ops which made
 * the rows can merge. */
static bool scatter_to_matrix(struct lowering *lowering, kiln_tensor x, kiln_tensor ids, kiln_tensor out) {
    const int64_t tokens = lower_tokens(lowering), rows = x.shape[0];
    const int64_t each = tokens && rows % tokens == 0 ? rows / tokens : 1;
    return lower_emit(lowering, "scatter",
                      OPERANDS(IN_ROWS("x", view_split(x, 0, each)), IN_ROWS("ids", view_split(ids, 0, each)),
                               OUT("out", view_repeat(out, 1, 1))),
                      PARAMS(INTEGER("dim", 0)));
}

/* Source 0 is [B, C, n, D], and source 1 has the rows' places as [1, B', C', n], which tiles. */
bool lower_set_rows(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *rows = node->src[0];
    if (!node_in(rows, DTYPES_PLAIN) || !node_in(node, DTYPES_PLAIN) ||
        !node_in(node->src[1], DTYPES_INDEX) || node_elements(rows) > MOST_INDEXED ||
        node_root(rows) == node_root(node))
        return false;
    const kiln_tensor places = view_repeat(view_last(lower_view(lowering, node->src[1]), 3), 3, rows->ne[0]);
    kiln_tensor x = lower_view(lowering, rows), out = lower_view(lowering, node);
    if (node->ne[2] * node->ne[3] == 1)
        return scatter_to_matrix(lowering, view_last(x, 2), view_last(places, 2), view_last(out, 2));
    x = view_in_tiles(x, &places);
    kiln_tensor ids = view_repeat(view_repeat(places, 1, x.shape[2]), 0, x.shape[0]);
    return lower_emit(lowering, "scatter",
                      OPERANDS(IN("x", x), IN("ids", ids), OUT("out", view_in_tiles(out, &places))),
                      PARAMS(INTEGER("dim", -2)));
}

bool lower_concat(struct lowering *lowering, const struct gg_tensor *node) {
    if (!node_in(node, DTYPES_MOVED))
        return false;
    const uint32_t axis = GG_AXES - 1 - (uint32_t)node->op_params[0];
    kiln_tensor first = lower_view(lowering, node->src[0]), second = lower_view(lowering, node->src[1]);
    kiln_tensor out = lower_output(lowering, node);
    return lower_copy(lowering, first, view_slice(out, axis, 0, first.shape[axis])) &&
           lower_copy(lowering, second, view_slice(out, axis, first.shape[axis], second.shape[axis]));
}

bool lower_repeat(struct lowering *lowering, const struct gg_tensor *node) {
    if (!node_in(node, DTYPES_MOVED))
        return false;
    kiln_tensor x = lower_view(lowering, node->src[0]), out = lower_output(lowering, node);
    for (uint32_t axis = GG_AXES; axis-- > 0;) {
        out = view_split(out, axis, x.shape[axis]);
        x = view_repeat(x, axis, 1);
    }
    return lower_emit(lowering, "copy", OPERANDS(IN("x", x), OUT("out", out)), NULL);
}
