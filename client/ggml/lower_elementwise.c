/* Arithmetic on two tensors, the gated activations, and RMS_NORM. */
#include "client/ggml/rules.h"

static bool has_floats(const struct gg_tensor *node) {
    return node_in(node, DTYPES_PLAIN) && node_in(node->src[0], DTYPES_PLAIN) &&
           (!node->src[1] || node_in(node->src[1], DTYPES_PLAIN));
}

/* ggml tiles b to a's size. An axis that takes several whole tiles is split in two, which b broadcasts to. */
static bool lower_binary(struct lowering *lowering, const struct gg_tensor *node, const char *op) {
    if (!has_floats(node))
        return false;
    kiln_tensor a = lower_view(lowering, node->src[0]), b = lower_view(lowering, node->src[1]);
    kiln_tensor out = lower_output(lowering, node);
    for (uint32_t axis = GG_AXES; axis-- > 0;) {
        int64_t tile = b.shape[axis];
        if (tile == 1 || tile == a.shape[axis])
            continue;
        a = view_split(a, axis, tile);
        b = view_split(b, axis, tile);
        out = view_split(out, axis, tile);
    }
    return lower_map(lowering, op, OPERANDS(IN_ROWS("a", a), IN_ROWS("b", b), OUT_ROWS("out", out)), NULL);
}

bool lower_add(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_binary(lowering, node, "add");
}

bool lower_sub(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_binary(lowering, node, "sub");
}

bool lower_mul(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_binary(lowering, node, "mul");
}

bool lower_div(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_binary(lowering, node, "div");
}

bool lower_glu_factors(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor *gate,
                       kiln_tensor *up) {
    if (!has_floats(node))
        return false;
    kiln_tensor first = lower_view(lowering, node->src[0]);
    int64_t width = node->ne[0];
    bool swapped = node->op_params[1];
    *gate = node->src[1] ? first : view_slice(first, GG_AXES - 1, swapped ? width : 0, width);
    *up = node->src[1] ? lower_view(lowering, node->src[1])
                       : view_slice(first, GG_AXES - 1, swapped ? 0 : width, width);
    return true;
}

static bool lower_glu(struct lowering *lowering, const struct gg_tensor *node, const char *act) {
    kiln_tensor gate, up;
    return lower_glu_factors(lowering, node, &gate, &up) &&
           lower_map(lowering, "gated_act",
                     OPERANDS(IN_ROWS("gate", gate), IN_ROWS("up", up),
                              OUT_ROWS("out", lower_output(lowering, node))),
                     PARAMS(TEXT("act", act)));
}

bool lower_swiglu(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_glu(lowering, node, "silu");
}

bool lower_geglu(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_glu(lowering, node, "gelu_tanh");
}

bool lower_geglu_erf(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_glu(lowering, node, "gelu");
}

bool lower_reglu(struct lowering *lowering, const struct gg_tensor *node) {
    return lower_glu(lowering, node, "relu");
}

const struct gg_tensor *lower_vector_reader(struct lowering *lowering, const struct gg_tensor *node,
                                            lower_function *kind) {
    const struct gg_tensor *reader = lower_sole_reader(lowering, node);
    if (!reader || rule_of(reader)->lower != kind || reader->src[0] != node || !has_floats(reader))
        return NULL;
    const struct gg_tensor *vector = reader->src[1];
    return vector->ne[0] == node->ne[0] && node_elements(vector) == vector->ne[0] &&
                   lower_is_settled(lowering, vector)
               ? reader
               : NULL;
}

/* The daemon joins the sum before it. */
bool lower_rms_norm(struct lowering *lowering, const struct gg_tensor *node) {
    if (!has_floats(node) || !(node_real(node, 0) >= 0))
        return false;
    const struct gg_tensor *scaled = lower_vector_reader(lowering, node, lower_mul);
    kiln_tensor x = lower_view(lowering, node->src[0]), weight = {0};
    if (scaled) {
        weight = view_last(lower_view(lowering, scaled->src[1]), 1);
        lower_absorb(lowering, scaled);
    }
    kiln_tensor out = lower_output(lowering, scaled ? scaled : node);
    return lower_map(lowering, "rms_norm",
                     OPERANDS(IN_ROWS("x", x), IN("weight", weight), OUT_ROWS("out", out)),
                     PARAMS(REAL("eps", node_real(node, 0))));
}
