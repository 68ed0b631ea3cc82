/* Ops along a tensor's rows: reductions, layer norm and sorting. */
#include "client/ggml/rules.h"

enum {
    /* The limits of top_k */
    MOST_SORTED = 2048,
    LONGEST_SEARCHED_ROW = 1 << 24,
    GG_SORT_ASCENDING = 0,
};

static bool map_rows(struct lowering *lowering, const struct gg_tensor *node, const char *op, kiln_tensor out,
                     const kiln_param *params) {
    return node_in(node->src[0], DTYPES_PLAIN) &&
           lower_map(lowering, op,
                     OPERANDS(IN_ROWS("x", lower_view(lowering, node->src[0])), OUT_ROWS("out", out)),
                     params);
}

bool lower_sum_rows(struct lowering *lowering, const struct gg_tensor *node) {
    return map_rows(lowering, node, "sum", lower_output(lowering, node), PARAMS(INTEGER("keepdim", 1)));
}

bool lower_mean(struct lowering *lowering, const struct gg_tensor *node) {
    return map_rows(lowering, node, "mean", lower_output(lowering, node), PARAMS(INTEGER("keepdim", 1)));
}

bool lower_argmax(struct lowering *lowering, const struct gg_tensor *node) {
    kiln_tensor out = view_reshape(lower_output(lowering, node), SHAPE(1, 1, node->ne[0], 1));
    return map_rows(lowering, node, "argmax", out, PARAMS(INTEGER("keepdim", 1)));
}

bool lower_norm(struct lowering *lowering, const struct gg_tensor *node) {
    const float eps = node_real(node, 0);
    return eps >= 0 &&
           map_rows(lowering, node, "layer_norm", lower_output(lowering, node), PARAMS(REAL("eps", eps)));
}

static bool find_greatest(struct lowering *lowering, kiln_tensor x, kiln_tensor indices) {
    const int64_t count = indices.shape[GG_AXES - 1];
    return count <= MOST_SORTED && x.shape[GG_AXES - 1] <= LONGEST_SEARCHED_ROW &&
           lower_map(lowering, "top_k",
                     OPERANDS(IN_ROWS("x", x),
                              OUT_ROWS("values", lower_temporary(lowering, x.dtype, GG_AXES, indices.shape)),
                              OUT_ROWS("indices", indices)),
                     PARAMS(INTEGER("k", count)));
}

bool lower_top_k(struct lowering *lowering, const struct gg_tensor *node) {
    return node_in(node->src[0], DTYPES_PLAIN) &&
           find_greatest(lowering, lower_view(lowering, node->src[0]), lower_output(lowering, node));
}

/* A router sorts all its experts and reads only the first few, which take a tenth of the time to find. */
static kiln_tensor sorted_output(struct lowering *lowering, const struct gg_tensor *node) {
    const int64_t count = node->ne[2] * node->ne[3] == 1 ? lower_columns_read(lowering, node) : node->ne[0];
    if (count == node->ne[0])
        return lower_output(lowering, node);
    kiln_tensor first = lower_temporary(lowering, KILN_I32, SHAPE(1, 1, node->ne[1], count));
    /* The rows overlap in the columns that nothing reads. */
    lower_place(lowering, node, view_slice(view_last(first, 2), 1, 0, node->ne[0]));
    return first;
}

bool lower_argsort(struct lowering *lowering, const struct gg_tensor *node) {
    if (!node_in(node->src[0], DTYPES_PLAIN))
        return false;
    kiln_tensor x = lower_view(lowering, node->src[0]);
    if (node->op_params[0] == GG_SORT_ASCENDING) {
        kiln_tensor negated = lower_temporary(lowering, x.dtype, GG_AXES, x.shape);
        lower_map(lowering, "neg", OPERANDS(IN_ROWS("x", x), OUT_ROWS("out", negated)), NULL);
        x = negated;
    }
    return find_greatest(lowering, x, sorted_output(lowering, node));
}
