/* The shape rule of the attention ops. */
#include "kernels/ops/attention.h"

#include <inttypes.h>

#include "kernels/core/arithmetic.h"

static const double LEAST_SOFTCAP = 1e-6; /* kernels divide by it in f32 */

static bool check_rank(const struct attention *a, const struct tensor *tensor, int rank,
                       struct error *error) {
    if (!tensor_present(tensor) || tensor->rank == rank)
        return true;
    const struct operand_spec *spec = attention_spec(a, tensor);
    return fail(error, KILN_BAD_SHAPE, "%s is %s but must have %d %s: %s", spec->name,
                shape_text(tensor).text, rank, rank == 1 ? "axis" : "axes", spec->shape);
}

static bool check_ranks(const struct attention *a, struct error *error) {
    int of_queries = tensor_present(a->q_offsets) ? 3 : 4, of_keys = attention_is_latent(a) ? 3 : 4;
    const struct {
        const struct tensor *tensor;
        int rank;
    } rules[] = {
        {a->q, of_queries},   {a->k.values, of_keys}, {a->v.values, of_keys}, {a->q_rope, of_queries},
        {a->k_rope, of_keys}, {a->gate, of_queries},  {a->sinks, 1},          {a->alibi_slopes, 1},
        {a->q_offsets, 1},    {a->kv_lens, 1},        {a->block_table, 2},    {a->block_indices, 4},
        {a->w_uk, 2},         {a->w_uv, 2},           {a->w_dkv, 2},
    };
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (!check_rank(a, rules[i].tensor, rules[i].rank, error))
            return false;
    return true;
}

static bool check_together(const struct attention *a, const struct tensor *one, const struct tensor *other,
                           struct error *error) {
    if (tensor_present(one) == tensor_present(other))
        return true;
    return fail(error, KILN_BAD_OPERAND, "operand %s is missing, which %s needs",
                attention_spec(a, tensor_present(one) ? other : one)->name,
                attention_spec(a, tensor_present(one) ? one : other)->name);
}

/* Two axes, each counted from its tensor's end, that must be equally long if both tensors have them. */
struct agreement {
    const char *what;
    const struct tensor *one, *other;
    int one_back, other_back;
};

static bool check_agreement(const struct attention *a, struct agreement rule, struct error *error) {
    if (!tensor_present(rule.one) || !tensor_present(rule.other) || rule.one->rank < rule.one_back ||
        rule.other->rank < rule.other_back)
        return true;
    int64_t one = rule.one->shape[rule.one->rank - rule.one_back],
            other = rule.other->shape[rule.other->rank - rule.other_back];
    return one == other ||
           fail(error, KILN_BAD_SHAPE, "%s is %s but %s is %s: %s %" PRId64 " and %" PRId64 " differ",
                attention_spec(a, rule.one)->name, shape_text(rule.one).text,
                attention_spec(a, rule.other)->name, shape_text(rule.other).text, rule.what, one, other);
}

/* All axes but the last. */
static bool check_same_rows(const struct attention *a, const struct tensor *one, const struct tensor *other,
                            struct error *error) {
    for (int back = one->rank; back > 1; back--)
        if (!check_agreement(a, (struct agreement){"sizes", one, other, back, back}, error))
            return false;
    return true;
}

static bool check_agreements(const struct attention *a, struct error *error) {
    const struct tensor *k = a->k.values, *latents = tensor_present(a->w_dkv) ? a->w_dkv : k;
    bool paged = tensor_present(a->block_table);
    const struct agreement rules[] = {
        {"batch sizes", a->q, paged ? a->block_table : k, 4, paged ? 2 : k->rank},
        {"batch sizes", a->block_table, a->kv_lens, 2, 1},
        {"head sizes", a->q, attention_is_latent(a) ? a->q : k, 1, 1},
        {"rope sizes", a->q_rope, a->k_rope, 1, 1},
        {"head sizes", a->v.values, a->gate, 1, 1},
        {"head counts", a->q, a->sinks, 2, 1},
        {"head counts", a->q, a->alibi_slopes, 2, 1},
        {"inner sizes", k, a->w_dkv, 1, 2},
        {"latent sizes", latents, a->w_uk, 1, 2},
        {"latent sizes", latents, a->w_uv, 1, 2},
    };
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (!check_agreement(a, rules[i], error))
            return false;
    return check_same_rows(a, k, a->v.values, error) && check_same_rows(a, k, a->k_rope, error) &&
           check_same_rows(a, a->q, a->q_rope, error) && check_same_rows(a, a->q, a->gate, error);
}

static bool check_heads(const struct attention *a, struct error *error) {
    if (!attention_is_latent(a))
        return a->heads == 0 || (a->kv_heads && a->heads % a->kv_heads == 0) ||
               fail(error, KILN_BAD_SHAPE,
                    "q is %s but %s is %s: %" PRId64 " heads do not divide among %" PRId64 " KV heads",
                    shape_text(a->q).text, attention_spec(a, a->k.values)->name, shape_text(a->k.values).text,
                    a->heads, a->kv_heads);
    if (a->w_uk->shape[1] != a->heads * a->qk_size)
        return fail(error, KILN_BAD_SHAPE, "w_uk is %s but q is %s: it needs H * D = %" PRId64 " columns",
                    shape_text(a->w_uk).text, shape_text(a->q).text, a->heads * a->qk_size);
    return a->w_uv->shape[1] == a->heads * a->v_size ||
           fail(error, KILN_BAD_SHAPE,
                "w_uv is %s but q is %s: its columns do not divide among %" PRId64 " heads",
                shape_text(a->w_uv).text, shape_text(a->q).text, a->heads);
}

static bool check_head_size(const struct attention *a, const struct tensor *tensor, struct error *error) {
    int64_t size = tensor_present(tensor) ? tensor->shape[tensor->rank - 1] : 0;
    if (size % ATTENTION_SIZE_GRAIN == 0 && size <= ATTENTION_MAX_SIZE)
        return true;
    return fail(error, size > ATTENTION_MAX_SIZE ? KILN_LIMIT_EXCEEDED : KILN_BAD_SHAPE,
                "%s is %s, but its last size, %" PRId64 ", must be a multiple of %d up to %d",
                attention_spec(a, tensor)->name, shape_text(tensor).text, size, ATTENTION_SIZE_GRAIN,
                ATTENTION_MAX_SIZE);
}

static bool check_limit(const char *what, double count, int limit, struct error *error) {
    return count <= limit ||
           fail(error, KILN_LIMIT_EXCEEDED, "%.0f %s are over the limit of %d", count, what, limit);
}

static bool check_limits(const struct attention *a, struct error *error) {
    bool fused = tensor_present(a->w_dkv), latent = attention_is_latent(a),
         ragged = tensor_present(a->q_offsets);
    return check_head_size(a, fused ? a->w_dkv : a->k.values, error) &&
           (fused || check_head_size(a, a->v.values, error)) && check_head_size(a, a->k_rope, error) &&
           check_limit("columns of a key and its k_rope",
                       (double)((latent ? a->latent_size : a->qk_size) + a->rope_size), ATTENTION_MAX_SIZE,
                       error) &&
           check_limit("heads", (double)a->heads, ATTENTION_MAX_HEADS, error) &&
           check_limit("sequences", (double)a->batch, ATTENTION_MAX_BATCH, error) &&
           check_limit(tensor_present(a->block_table) ? "slots in a row of block_table" : "keys",
                       (double)a->keys, ATTENTION_MAX_KEYS, error) &&
           check_limit("rows (queries times heads)",
                       (ragged ? 1 : (double)a->batch) * (double)(a->queries * a->heads), ATTENTION_MAX_ROWS,
                       error);
}

/* An x that is empty or has strides of 0 can be far smaller than the c that is made from it. */
static bool check_latents(const struct attention *a, struct error *error) {
    struct tensor c = {.dtype = a->q->dtype, .rank = 3, .shape = {a->batch, a->keys, a->latent_size}};
    if (!tensor_present(a->w_dkv) || tensor_check_size(&c, error))
        return true;
    error_prefix(error, "x @ w_dkv");
    return false;
}

static bool check_offsets(const struct attention *a, struct error *error) {
    if (!tensor_present(a->q_offsets))
        return true;
    if (a->q_offsets->shape[0] != a->batch + 1)
        return fail(error, KILN_BAD_SHAPE,
                    "q_offsets is %s but block_table is %s: it needs B + 1 = %" PRId64 " entries",
                    shape_text(a->q_offsets).text, shape_text(a->block_table).text, a->batch + 1);
    return a->batch || !a->queries ||
           fail(error, KILN_BAD_SHAPE, "q is %s but block_table is %s: there are queries but no sequence",
                shape_text(a->q).text, shape_text(a->block_table).text);
}

static bool check_block_indices(const struct attention *a, struct error *error) {
    const struct tensor *indices = a->block_indices;
    if (!tensor_present(indices))
        return true;
    if (!a->block_size)
        return fail(error, KILN_BAD_PARAMETER, "parameter block is missing: the number of tokens in a block");
    struct tensor full = {
        .rank = 4, .shape = {a->batch, a->heads, divide_up(a->queries, a->block_size), indices->shape[3]}};
    if (!tensor_broadcasts_to(indices, &full) || indices->shape[2] != full.shape[2])
        return fail(error, KILN_BAD_SHAPE,
                    "block_indices is %s, but q is %s and block is %" PRId64 ", which need %s",
                    shape_text(indices).text, shape_text(a->q).text, a->block_size, shape_text(&full).text);
    return check_limit("entries in a list of block_indices", (double)indices->shape[3], ATTENTION_MAX_LIST,
                       error) &&
           check_limit("entries of block_indices, over all sequences and heads,",
                       (double)tensor_elements(&full), ATTENTION_MAX_ROWS, error);
}

static bool check_params(const struct attention *a, struct error *error) {
    if (a->window && !a->causal)
        return fail(error, KILN_BAD_PARAMETER, "window is %" PRId64 ", which needs causal=1", a->window);
    if (a->softcap != 0 && a->softcap < LEAST_SOFTCAP)
        return fail(error, KILN_BAD_PARAMETER, "softcap is %g but must be 0, or at least %g", a->softcap,
                    LEAST_SOFTCAP);
    return true;
}

/* [B, H, Sq], or [H, T]. */
static struct tensor row_sums(const struct attention *a) {
    struct tensor sums = {.dtype = KILN_F32};
    if (!tensor_present(a->q_offsets))
        sums.shape[sums.rank++] = a->batch;
    sums.shape[sums.rank++] = a->heads;
    sums.shape[sums.rank++] = a->queries;
    return sums;
}

static bool check_mask(const struct attention *a, struct error *error) {
    struct tensor scores = row_sums(a);
    scores.shape[scores.rank++] = a->keys;
    return !tensor_present(a->mask) || tensor_broadcasts_to(a->mask, &scores) ||
           fail(error, KILN_BAD_SHAPE, "mask is %s, which does not broadcast to the scores' %s",
                shape_text(a->mask).text, shape_text(&scores).text);
}

bool attention_infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct attention attention = attention_read(call);
    const struct attention *a = &attention;
    if (!check_together(a, a->q_rope, a->k_rope, error) ||
        !check_together(a, a->block_table, a->kv_lens, error) || !check_ranks(a, error) ||
        !attention_check_dtypes(a, error) || !check_agreements(a, error) || !check_heads(a, error) ||
        !check_limits(a, error) || !check_latents(a, error) || !check_offsets(a, error) ||
        !check_block_indices(a, error) || !check_mask(a, error) || !check_params(a, error))
        return false;
    struct tensor *out = &outputs[a->out - call->operands];
    *out = (struct tensor){.dtype = a->out_dtype             ? a->out_dtype
                                    : tensor_present(a->out) ? a->out->dtype
                                                             : a->q->dtype,
                           .rank = a->q->rank};
    for (int axis = 0; axis < out->rank; axis++)
        out->shape[axis] = axis == out->rank - 1 ? a->v_size : a->q->shape[axis];
    outputs[a->lse - call->operands] = row_sums(a);
    return true;
}
