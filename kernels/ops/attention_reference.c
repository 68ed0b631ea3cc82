/* Attention worked out row by row from the tensors as given. The indices must be valid. */
#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/attention_keys.h"
#include "kernels/ops/softmax_reference.h"

static const double F32_ROUNDOFF = 0x1p-24;
static const double TANH_ERROR = 0x1p-11;        /* relative, of the fastest instructions */
static const double TANH_ERROR_NEAR_0 = 0x1p-21; /* absolute, when it is made of exp2 */

struct sequence {
    int64_t index;
    int64_t first_token, queries, keys;
};

/* One query of one head, as q and out count it. */
struct query {
    int64_t batch, token, head;
    int64_t position;
    double *columns, norm;
};

struct work {
    const struct attention *attention;
    struct expected out, lse;
    struct head_keys keys;
    struct softmax_term *terms;
    double *query_columns;
};

static int64_t entry(const struct tensor *list, int64_t index) {
    return (int64_t)load_broadcast(list, 0, 0, 0, index);
}

static struct sequence sequence_at(const struct attention *a, int64_t index) {
    struct sequence sequence = {index, 0, a->queries,
                                tensor_present(a->kv_lens) ? entry(a->kv_lens, index) : a->keys};
    if (tensor_present(a->q_offsets)) {
        sequence.first_token = entry(a->q_offsets, index);
        sequence.queries = entry(a->q_offsets, index + 1) - sequence.first_token;
    }
    return sequence;
}

static int64_t first_key_seen(const struct attention *a, int64_t position) {
    return a->window ? larger(position - a->window + 1, 0) : 0;
}

static bool is_listed(const struct attention *a, const struct query *query, int64_t key) {
    if (!tensor_present(a->block_indices))
        return true;
    int64_t query_block = query->token / a->block_size, key_block = key / a->block_size;
    for (int64_t i = 0; i < a->block_indices->shape[3]; i++)
        if ((int64_t)load_broadcast(a->block_indices, query->batch, query->head, query_block, i) == key_block)
            return true;
    return false;
}

static double optional(const struct tensor *tensor, const struct query *query, double fallback) {
    return tensor_present(tensor) ? load_broadcast(tensor, 0, 0, 0, query->head) : fallback;
}

static struct softmax_term term_of(const struct work *work, const struct query *query, int64_t key,
                                   double mask) {
    const struct attention *a = work->attention;
    int64_t width = a->qk_size + a->rope_size, j = key - work->keys.first;
    const struct key_sizes *sizes = &work->keys.sizes[j];
    double reach = fabs(a->scale) * query->norm;
    struct softmax_term term = {
        .score = a->scale * reference_dot(query->columns, work->keys.k + j * width, width),
        .score_error = F32_ROUNDOFF * ((double)width / 4 + 16) * reach * sizes->norm,
        .score_noise = reach * sizes->noise,
        .value = work->keys.v + j * a->v_size,
        .value_size = sizes->value,
        .value_noise = sizes->value_noise,
    };
    if (a->softcap > 0) {
        term.score = a->softcap * tanh(term.score / a->softcap);
        term.score_error += TANH_ERROR * fabs(term.score) + TANH_ERROR_NEAR_0 * a->softcap;
    }
    double penalty = optional(a->alibi_slopes, query, 0) * fabs((double)(query->position - key));
    term.score += mask - penalty;
    term.score_error += 4 * F32_ROUNDOFF * (fabs(mask) + fabs(penalty));
    return term;
}

static int64_t gather_terms(const struct work *work, const struct query *query) {
    const struct attention *a = work->attention;
    int64_t count = 0, end = a->causal ? query->position + 1 : work->keys.end;
    for (int64_t key = first_key_seen(a, query->position); key < end; key++) {
        double mask = tensor_present(a->mask)
                          ? load_broadcast(a->mask, query->batch, query->head, query->token, key)
                          : 0;
        if (mask != -INFINITY && is_listed(a, query, key))
            work->terms[count++] = term_of(work, query, key, mask);
    }
    return count;
}

static void load_query(const struct attention *a, struct query *query) {
    for (int64_t c = 0; c < a->qk_size + a->rope_size; c++) {
        double value = load_broadcast(c < a->qk_size ? a->q : a->q_rope, query->batch, query->token,
                                      query->head, c < a->qk_size ? c : c - a->qk_size);
        query->columns[c] = round_to_dtype(a->precision, (float)value);
    }
    query->norm = sqrt(reference_dot(query->columns, query->columns, a->qk_size + a->rope_size));
}

/* A NaN or an infinity that a row does not see may still reach it, so beside one only a NaN is certain. */
static void settle(double value, double *bound, kiln_dtype dtype, bool finite_inputs) {
    if (isnan(value))
        *bound = 0;
    else if (!finite_inputs)
        *bound = INFINITY;
    else if (isfinite(value))
        *bound += rounding_error(dtype, fabs(value) + *bound);
}

static struct expected part_of(struct expected whole, int64_t first) {
    return (struct expected){whole.values + first, whole.bounds + first};
}

static void work_out_row(const struct work *work, struct query *query) {
    const struct attention *a = work->attention;
    struct expected out =
        part_of(work->out, ((query->batch * a->queries + query->token) * a->heads + query->head) * a->v_size);
    double lse_value, lse_bound;
    struct expected lse = {&lse_value, &lse_bound};
    if (work->lse.values)
        lse = part_of(work->lse, (query->batch * a->heads + query->head) * a->queries + query->token);
    load_query(a, query);
    struct softmax_row row = {work->terms, gather_terms(work, query), a->v_size,
                              optional(a->sinks, query, -INFINITY), a->precision};
    softmax_reference(&row, out, lse);
    bool finite = work->keys.finite && isfinite(query->norm);
    settle(*lse.values, lse.bounds, KILN_F32, finite);
    for (int64_t c = 0; c < a->v_size; c++) {
        if (tensor_present(a->gate)) {
            double gate = 1 / (1 + exp(-load_broadcast(a->gate, query->batch, query->token, query->head, c)));
            out.bounds[c] = out.bounds[c] * gate + TANH_ERROR * (fabs(out.values[c]) + out.bounds[c]);
            out.values[c] *= gate;
        }
        settle(out.values[c], &out.bounds[c], a->out->dtype, finite);
    }
}

static void work_out_heads(struct work *work, const struct sequence *sequence) {
    const struct attention *a = work->attention;
    for (int64_t head = 0; head < a->heads; head++) {
        int64_t group = a->heads / a->kv_heads;
        if (head % group == 0)
            head_keys_load(&work->keys, a, sequence->index, head / group);
        for (int64_t i = 0; i < sequence->queries; i++)
            work_out_row(work, &(struct query){tensor_present(a->q_offsets) ? 0 : sequence->index,
                                               sequence->first_token + i, head,
                                               sequence->keys - sequence->queries + i,
                                               .columns = work->query_columns});
    }
}

static bool work_out_sequence(struct work *work, struct sequence sequence, struct error *error) {
    const struct attention *a = work->attention;
    if (sequence.queries == 0)
        return true;
    int64_t first = first_key_seen(a, sequence.keys - sequence.queries);
    first -= a->page_size ? first % a->page_size : first; /* a page in use may be read whole */
    if (!head_keys_allocate(&work->keys, a, first, sequence.keys, error))
        return false;
    work->terms = calloc((size_t)(sequence.keys - first) + 1, sizeof *work->terms);
    work->query_columns = calloc((size_t)(a->qk_size + a->rope_size) + 1, sizeof(double));
    bool allocated = work->terms && work->query_columns;
    if (allocated)
        work_out_heads(work, &sequence);
    free(work->terms);
    free(work->query_columns);
    head_keys_free(&work->keys);
    return allocated || fail(error, KILN_OUT_OF_MEMORY, "no host memory for the scores of a reference");
}

bool attention_reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct attention a = attention_read(call);
    struct work work = {.attention = &a};
    bool ok = expected_allocate(&work.out, tensor_elements(a.out), error) &&
              (!tensor_present(a.lse) || expected_allocate(&work.lse, tensor_elements(a.lse), error));
    for (int64_t index = 0; ok && index < a.batch; index++)
        ok = work_out_sequence(&work, sequence_at(&a, index), error);
    if (!ok) {
        expected_free(&work.out);
        expected_free(&work.lse);
        return false;
    }
    outputs[a.out - call->operands] = work.out;
    if (tensor_present(a.lse))
        outputs[a.lse - call->operands] = work.lse;
    return true;
}
