/* SOFT_MAX: of scale * x + slope * mask, where a head's sink counts as one more column. */
#include "client/ggml/rules.h"

#include <math.h>

enum {
    MASK = 1,
    SINKS
};

enum {
    SCALE,
    ALIBI_BIAS
};

enum {
    SEQUENCES,
    HEADS,
    QUERIES,
    KEYS
};

/* One geometric series serves the greatest power of 2 of heads, and the others' slopes fall between. */
kiln_tensor lower_slopes(struct lowering *lowering, int64_t heads, double bias) {
    float slopes[MOST_HEADS];
    const int64_t first = INT64_C(1) << ilogb((double)heads);
    for (int64_t head = 0; head < heads; head++) {
        double steps = head < first ? (double)head + 1 : (double)(head - first) + 0.5;
        slopes[head] = (float)exp2(-bias * steps / (double)first);
    }
    return view_reshape(lower_constant(lowering, KILN_F32, heads, slopes), SHAPE(heads, 1, 1));
}

static void write_scores(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor x,
                         kiln_tensor scores) {
    const float scale = node_real(node, SCALE);
    if (!node->src[MASK]) {
        lower_emit(lowering, "mul", OPERANDS(IN("a", x), OUT("out", scores)), PARAMS(REAL("scalar", scale)));
        return;
    }
    const kiln_tensor mask = view_slice(lower_view(lowering, node->src[MASK]), QUERIES, 0, x.shape[QUERIES]);
    kiln_tensor out = view_in_tiles(scores, &mask), bias = view_in_tiles(mask, &mask);
    if (node_real(node, ALIBI_BIAS) > 0) {
        kiln_tensor slopes = view_repeat(lower_slopes(lowering, x.shape[HEADS], node_real(node, ALIBI_BIAS)),
                                         SEQUENCES, x.shape[SEQUENCES]);
        lower_emit(lowering, "mul",
                   OPERANDS(IN("a", bias), IN("b", view_in_tiles(slopes, &mask)), OUT("out", out)), NULL);
        bias = out;
    }
    lower_emit(lowering, "add", OPERANDS(IN("a", bias), IN("b", view_in_tiles(x, &mask)), OUT("out", out)),
               PARAMS(REAL("alpha", scale)));
}

bool lower_soft_max(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *mask = node->src[MASK], *sinks = node->src[SINKS];
    const float scale = node_real(node, SCALE);
    if (!node_in(node->src[0], DTYPES_PLAIN) || (mask && !node_in(mask, DTYPES_PLAIN)) ||
        (sinks && !node_in(sinks, DTYPES_PLAIN)) || !isfinite(scale) ||
        (node_real(node, ALIBI_BIAS) > 0 && node->ne[2] > MOST_HEADS))
        return false;
    kiln_tensor x = lower_view(lowering, node->src[0]), out = lower_output(lowering, node);
    if (!mask && !sinks)
        return lower_map(lowering, "softmax", OPERANDS(IN_ROWS("x", x), OUT_ROWS("out", out)),
                         PARAMS(REAL("scale", scale)));
    const int64_t keys = x.shape[KEYS];
    kiln_tensor all =
        lower_temporary(lowering, KILN_F32,
                        SHAPE(x.shape[SEQUENCES], x.shape[HEADS], x.shape[QUERIES], keys + (sinks != NULL)));
    kiln_tensor scores = view_slice(all, KEYS, 0, keys);
    write_scores(lowering, node, x, scores);
    if (!sinks)
        return lower_emit(lowering, "softmax", OPERANDS(IN("x", all), OUT("out", out)), NULL);
    kiln_tensor by_head = view_swap(view_last(lower_view(lowering, sinks), 3), 0, 2);
    lower_emit(lowering, "copy", OPERANDS(IN("x", by_head), OUT("out", view_slice(all, KEYS, keys, 1))),
               NULL);
    lower_emit(lowering, "softmax", OPERANDS(IN("x", all), OUT("out", all)), NULL);
    return lower_emit(lowering, "copy", OPERANDS(IN("x", scores), OUT("out", out)), NULL);
}
