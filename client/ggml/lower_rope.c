/* ROPE: source 0 is [B, T, H, D], source 1 has the T positions, and source 2 may divide the frequencies. */
#include "client/ggml/rules.h"

#include <math.h>

enum {
    MOST_PAIRS = 512,

    ROTARY_SIZE = 1,
    MODE = 2,
    TRAINED_LENGTH = 4,
    BASE = 5,
    STRETCH = 6, /* multiplies the frequencies */
    YARN_WEIGHT = 7,
    GAIN = 8,
    FAST_TURNS = 9,
    SLOW_TURNS = 10,
    FIRST_COLUMN = 15
};

/* A turn keeps the size of a pair, so its input fits the 16 bits that its result is wanted in. */
kiln_dtype rope_rounds(const struct gg_tensor *node, int source, kiln_dtype own) {
    (void)node;
    return source == 0 ? own : KILN_F32;
}

/* The pair that makes that many turns in the length that the model was trained on. */
static double pair_with_turns(const struct gg_tensor *node, int param) {
    double wavelength = node->op_params[TRAINED_LENGTH] / (double)node_real(node, param);
    return node->op_params[ROTARY_SIZE] / 2.0 * log(wavelength / (2 * M_PI)) /
           log((double)node_real(node, BASE));
}

/* YaRN leaves the fast pairs as they were trained, stretches the slow ones, and blends those between. */
static double stretch_of(const struct gg_tensor *node, int pair) {
    double stretch = node_real(node, STRETCH);
    if (node_real(node, YARN_WEIGHT) == 0)
        return stretch;
    double low = fmax(floor(pair_with_turns(node, FAST_TURNS)), 0);
    double high = fmin(ceil(pair_with_turns(node, SLOW_TURNS)), node->op_params[ROTARY_SIZE] - 1);
    double kept = 1 - fmin(fmax((pair - low) / fmax(high - low, 0.001), 0), 1);
    return stretch + (1 - stretch) * kept * node_real(node, YARN_WEIGHT);
}

static double gain_of(const struct gg_tensor *node) {
    double yarn = node_real(node, YARN_WEIGHT) == 0 ? 1 : 1 - 0.1 * log((double)node_real(node, STRETCH));
    return node_real(node, GAIN) * yarn;
}

/* They must be weights for a decode step to merge, so the host divides by factors that are weights. */
static kiln_tensor frequencies_of(struct lowering *lowering, const struct gg_tensor *node, int pairs) {
    const struct gg_tensor *factors = node->src[2];
    const float *known = factors ? lower_peek_weights(lowering, factors) : NULL;
    float values[MOST_PAIRS];
    double ratio = pow(node_real(node, BASE), -1.0 / pairs), frequency = 1;
    for (int i = 0; i < pairs; i++) {
        values[i] = (float)(frequency * stretch_of(node, i) / (known ? known[i] : 1));
        frequency *= ratio;
    }
    kiln_tensor frequencies = lower_constant(lowering, KILN_F32, pairs, values);
    if (!factors || known)
        return frequencies;
    kiln_tensor divided = lower_temporary(lowering, KILN_F32, SHAPE(pairs));
    kiln_tensor divisors = view_slice(view_last(lower_view(lowering, factors), 1), 0, 0, pairs);
    lower_emit(lowering, "div", OPERANDS(IN("a", frequencies), IN("b", divisors), OUT("out", divided)), NULL);
    return divided;
}

bool lower_rope(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *factors = node->src[2];
    int size = node->op_params[ROTARY_SIZE], mode = node->op_params[MODE];
    if (!node_in(node, DTYPES_PLAIN) || node->src[1]->type != GG_I32 ||
        (mode != GG_ROPE_NORMAL && mode != GG_ROPE_NEOX) || size < 0 || size % 2 || size > node->ne[0] ||
        size > 2 * MOST_PAIRS || node->op_params[FIRST_COLUMN] || !isfinite((float)gain_of(node)) ||
        (factors &&
         (factors->type != GG_F32 || factors->nb[0] != sizeof(float) || factors->ne[0] < size / 2)))
        return false;
    if (size == 0) /* as llama.cpp asks, when it chooses where the factors go */
        return lower_copy(lowering, lower_view(lowering, node->src[0]), lower_output(lowering, node));
    uint32_t rank = node->ne[3] == 1 ? 3 : 4;
    kiln_tensor frequencies = frequencies_of(lowering, node, size / 2);
    kiln_tensor x = view_last(lower_view(lowering, node->src[0]), rank);
    kiln_tensor positions = view_last(lower_view(lowering, node->src[1]), 1);
    return lower_emit(
        lowering, "rope",
        OPERANDS(IN_ROWS("x", x),
                 IN_ROWS("positions", rank == 3 ? positions : view_repeat(positions, 0, node->ne[3])),
                 IN("frequencies", frequencies),
                 OUT_ROWS("out", view_last(lower_output(lowering, node), rank))),
        PARAMS(INTEGER("rotary_size", size), INTEGER("interleaved", mode == GG_ROPE_NORMAL),
               REAL("scale", gain_of(node))));
}
