/* Functions of one element. */
#include "client/ggml/rules.h"

#include <string.h>

static bool map_source(struct lowering *lowering, const struct gg_tensor *node, const char *op,
                       const char *operand, const kiln_param *params) {
    return node_in(node->src[0], DTYPES_PLAIN) &&
           lower_map(lowering, op,
                     OPERANDS(IN_ROWS(operand, lower_view(lowering, node->src[0])),
                              OUT_ROWS("out", lower_output(lowering, node))),
                     params);
}

bool lower_unary(struct lowering *lowering, const struct gg_tensor *node) {
    static const struct {
        const char *theirs, *ours;
    } NAMES[] = {{"ABS", "abs"},         {"NEG", "neg"},       {"RELU", "relu"}, {"SILU", "silu"},
                 {"GELU", "gelu_tanh"},  {"GELU_ERF", "gelu"}, {"TANH", "tanh"}, {"EXP", "exp"},
                 {"SIGMOID", "sigmoid"}, {"SQRT", "sqrt"},     {"LOG", "log"},   {"SIN", "sin"},
                 {"COS", "cos"}};
    const char *name = rule_of(node)->name;
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
        if (strcmp(NAMES[i].theirs, name) == 0)
            return map_source(lowering, node, NAMES[i].ours, "x", NULL);
    return false;
}

bool lower_sqr(struct lowering *lowering, const struct gg_tensor *node) {
    return map_source(lowering, node, "pow", "a", PARAMS(REAL("scalar", 2)));
}

/* Where the bounds cross, ggml gives the least and kiln the most. */
bool lower_clamp(struct lowering *lowering, const struct gg_tensor *node) {
    const float least = node_real(node, 0), most = node_real(node, 1);
    if (!node_in(node, DTYPES_PLAIN) || !(least <= most))
        return false;
    kiln_tensor x = lower_view(lowering, node->src[0]);
    return lower_map(
        lowering, "clamp",
        OPERANDS(IN_ROWS("x", x), OUT_ROWS("out", node->view_src ? x : lower_output(lowering, node))),
        PARAMS(REAL("min", least), REAL("max", most)));
}

bool lower_scale(struct lowering *lowering, const struct gg_tensor *node) {
    const float factor = node_real(node, 0), bias = node_real(node, 1);
    if (bias == 0)
        return map_source(lowering, node, "mul", "a", PARAMS(REAL("scalar", factor)));
    return node_in(node->src[0], DTYPES_PLAIN) &&
           lower_map(lowering, "add",
                     OPERANDS(IN("a", lower_constant(lowering, KILN_F32, 1, &bias)),
                              IN_ROWS("b", lower_view(lowering, node->src[0])),
                              OUT_ROWS("out", lower_output(lowering, node))),
                     PARAMS(REAL("alpha", factor)));
}
