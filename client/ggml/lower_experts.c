/* The ops of a mixture-of-experts layer, whose tensors are [tokens, a token's experts, columns]. */
#include "client/ggml/rules.h"

enum {
    /* The limits of expert_gemm */
    MOST_EXPERTS = 512,
    MOST_IDS = 1 << 20,
    LONGEST_ROW = 1 << 20,
};

bool lower_mul_mat_id(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *experts = node->src[0], *x = node->src[1], *ids = node->src[2];
    if (!node_in(experts, DTYPES_PLAIN | DTYPES_BLOCKED) || !node_in(x, DTYPE_BIT(KILN_F32)) ||
        experts->ne[2] > MOST_EXPERTS || experts->ne[0] > LONGEST_ROW || node_elements(ids) > MOST_IDS ||
        (x->ne[1] != 1 && x->ne[1] != ids->ne[0]))
        return false;
    return lower_emit(lowering, "expert_gemm",
                      OPERANDS(IN_ROWS("a", view_last(lower_view(lowering, x), 3)),
                               IN("b", view_last(lower_view(lowering, experts), 3)),
                               IN_ROWS("ids", view_last(lower_view(lowering, ids), 2)),
                               OUT_ROWS("out", view_last(lower_output(lowering, node), 3))),
                      NULL);
}

bool lower_add_id(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *x = node->src[0], *biases = node->src[1];
    if (!node_in(x, DTYPES_PLAIN) || !node_in(biases, DTYPES_PLAIN) || x->ne[3] != 1 ||
        node_elements(x) > MOST_INDEXED)
        return false;
    kiln_tensor ids = view_repeat(view_last(lower_view(lowering, node->src[2]), 2), 2, x->ne[0]);
    kiln_tensor chosen = lower_temporary(lowering, node_dtype(biases), ids.rank, ids.shape);
    lower_emit(lowering, "gather",
               OPERANDS(IN("x", view_repeat(view_last(lower_view(lowering, biases), 2), 0, 1)),
                        IN_ROWS("ids", ids), OUT_ROWS("out", chosen)),
               PARAMS(INTEGER("dim", 1), INTEGER("checked", 0)));
    return lower_emit(lowering, "add",
                      OPERANDS(IN_ROWS("a", view_last(lower_view(lowering, x), 3)), IN_ROWS("b", chosen),
                               OUT_ROWS("out", view_last(lower_output(lowering, node), 3))),
                      NULL);
}

bool lower_swiglu_oai(struct lowering *lowering, const struct gg_tensor *node) {
    kiln_tensor gate, up;
    return lower_glu_factors(lowering, node, &gate, &up) &&
           lower_map(lowering, "clamped_swiglu",
                     OPERANDS(IN_ROWS("gate", gate), IN_ROWS("up", up),
                              OUT_ROWS("out", lower_output(lowering, node))),
                     PARAMS(REAL("alpha", node_real(node, 2)), REAL("limit", node_real(node, 3))));
}
