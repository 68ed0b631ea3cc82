/* MUL_MAT: source 0 is [..., N, K], source 1 is [..., M, K], and the result [..., M, N]. */
#include "client/ggml/rules.h"

enum {
    MOST_JOINED = 3,
    SIBLING_DISTANCE = 24, /* in nodes */
    MOST_BLOCKED_MATRICES = 64
};

/* ggml's CPU rounds activations to 16-bit weights' dtype too, so they overflow no sooner here. */
kiln_dtype mul_mat_rounds(const struct gg_tensor *node, int source, kiln_dtype own) {
    (void)own;
    if (source != 1)
        return KILN_F32;
    return node_in(node->src[0], DTYPES_BLOCKED) ? KILN_BF16 : node_dtype(node->src[0]);
}

static bool multiply(struct lowering *lowering, kiln_tensor x, kiln_tensor w, kiln_tensor bias,
                     kiln_tensor out) {
    bool blocked = dtype_in(w.dtype, DTYPES_BLOCKED);
    return lower_map(lowering, blocked ? "gemm_quant" : "linear",
                     OPERANDS(IN_ROWS(blocked ? "a" : "x", x), IN(blocked ? "b" : "w", w), IN("bias", bias),
                              OUT_ROWS("out", out)),
                     NULL);
}

/* A product with a matrix, and perhaps the sum with a bias that follows it. */
struct product {
    const struct gg_tensor *node, *result;
    kiln_tensor w, bias;
};

static struct product read_product(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *sum = lower_vector_reader(lowering, node, lower_add);
    struct product product = {node, sum ? sum : node, .w = view_last(lower_view(lowering, node->src[0]), 2)};
    /* With one token a residual looks like a bias, but it is better left to the norm that follows. */
    if (sum && lower_is_weights(lowering, sum->src[1]))
        product.bias = view_last(lower_view(lowering, sum->src[1]), 1);
    else
        product.result = node;
    return product;
}

static bool follows(const kiln_tensor *first, const kiln_tensor *next) {
    if (!first->dtype || !next->dtype)
        return first->dtype == next->dtype;
    return first->buffer == next->buffer && first->dtype == next->dtype && view_is_dense(first) &&
           view_is_dense(next) && first->offset + (uint64_t)view_span(first) == next->offset;
}

static bool is_matrix(const struct gg_tensor *tensor) {
    return tensor->ne[2] * tensor->ne[3] == 1;
}

/* The later products of the same activations with other weights, whose results could lie beside this one's.
 */
static int find_siblings(struct lowering *lowering, const struct product *first, struct product *found) {
    const struct gg_tensor *x = first->node->src[1];
    int count = 0;
    if (!is_matrix(x) || !lower_is_internal(lowering, first->result) || !lower_is_settled(lowering, x))
        return 0;
    for (int distance = 1; distance <= SIBLING_DISTANCE && count < MOST_JOINED - 1; distance++) {
        const struct gg_tensor *node = lower_ahead(lowering, first->node, distance);
        if (!node || node->src[1] != x || rule_of(node)->lower != lower_mul_mat ||
            !lower_is_weights(lowering, node->src[0]))
            continue;
        found[count] = read_product(lowering, node);
        count += lower_is_internal(lowering, found[count].result) &&
                 lower_dtype(lowering, found[count].result) == lower_dtype(lowering, first->result);
    }
    return count;
}

/* Adds the sibling to whichever end of the chain its weights touch, if any. */
static bool link(struct product *chain, int length, const struct product *sibling) {
    if (follows(&chain[length - 1].w, &sibling->w) && follows(&chain[length - 1].bias, &sibling->bias)) {
        chain[length] = *sibling;
        return true;
    }
    if (!follows(&sibling->w, &chain->w) || !follows(&sibling->bias, &chain->bias))
        return false;
    for (; length > 0; length--)
        chain[length] = chain[length - 1];
    *chain = *sibling;
    return true;
}

static int make_chain(struct lowering *lowering, const struct gg_tensor *node, struct product *chain) {
    struct product siblings[MOST_JOINED - 1];
    *chain = read_product(lowering, node);
    int count = find_siblings(lowering, chain, siblings), length = 1;
    for (int round = 0; round < count; round++)
        for (int i = 0; i < count && length <= count; i++)
            length += link(chain, length, &siblings[i]);
    return length;
}

/* Queries, keys and values take one launch, and so do a gate and its up. */
static bool lower_linear(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor x) {
    struct product chain[MOST_JOINED];
    int length = make_chain(lowering, node, chain);
    kiln_tensor w = chain->w, bias = chain->bias;
    for (int i = 0; i < length; i++) {
        w.shape[0] += i ? chain[i].w.shape[0] : 0;
        if (chain[i].node != node)
            lower_absorb(lowering, chain[i].node);
        if (chain[i].result != node)
            lower_absorb(lowering, chain[i].result);
    }
    bias.shape[0] = w.shape[0];
    if (length == 1)
        return multiply(lowering, x, w, bias, lower_output(lowering, chain->result));
    kiln_tensor out =
        lower_temporary(lowering, lower_dtype(lowering, chain->result), SHAPE(node->ne[1], w.shape[0]));
    for (int64_t i = 0, first = 0; i < length; first += chain[i++].w.shape[0])
        lower_place(lowering, chain[i].result, view_slice(out, 1, first, chain[i].w.shape[0]));
    return multiply(lowering, view_last(x, 2), view_reshape(w, w.rank, w.shape), bias, out);
}

/* Each matrix of w serves a run of x's. */
static bool lower_batch(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor x) {
    kiln_tensor w = lower_view(lowering, node->src[0]), out = lower_output(lowering, node);
    for (uint32_t axis = 2; axis-- > 0;) {
        out = view_split(out, axis, x.shape[axis] / w.shape[axis]);
        x = view_split(x, axis, x.shape[axis] / w.shape[axis]);
    }
    if (dtype_in(w.dtype, DTYPES_BLOCKED)) {
        for (int64_t i = 0; i < w.shape[0] * w.shape[1] && i < MOST_BLOCKED_MATRICES; i++) {
            int64_t outer = i / w.shape[1], inner = i % w.shape[1];
            multiply(lowering, view_at(view_at(x, 2, inner), 0, outer),
                     view_at(view_at(w, 1, inner), 0, outer), (kiln_tensor){0},
                     view_at(view_at(out, 2, inner), 0, outer));
        }
        return w.shape[0] * w.shape[1] <= MOST_BLOCKED_MATRICES;
    }
    w = view_repeat(view_repeat(w, 2, 1), 1, 1);
    /* The new first axis is a lone token's. */
    return lower_emit(
        lowering, "gemm",
        OPERANDS(IN_ROWS("a", view_repeat(x, 0, 1)), IN("b", w), OUT_ROWS("out", view_repeat(out, 0, 1))),
        PARAMS(TEXT("trans_b", "t")));
}

bool lower_mul_mat(struct lowering *lowering, const struct gg_tensor *node) {
    const struct gg_tensor *w = node->src[0];
    if (!node_in(w, DTYPES_PLAIN | DTYPES_BLOCKED) || !node_in(node->src[1], DTYPES_PLAIN) ||
        !node_in(node, DTYPES_PLAIN))
        return false;
    kiln_tensor x = lower_view(lowering, node->src[1]);
    if (x.dtype != KILN_F32 && node_in(w, DTYPES_PLAIN))
        x = lower_convert(lowering, x, node_dtype(w));
    return is_matrix(w) ? lower_linear(lowering, node, x) : lower_batch(lowering, node, x);
}
