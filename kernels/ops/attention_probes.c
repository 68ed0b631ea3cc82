/* The calls on which an attention variant is checked before it serves. Each head size has a long decode that
 * a kernel may split, a prefill, and two short calls in the other dtype and layout. */
#include "kernels/ops/attention.h"

#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"

enum {
    PAGES = 5, /* a table names them over and over, which keeps a long sequence small */
    SPARSE_LIST = 2,
};

enum extras {
    CAUSAL = 1,
    LSE = 2,
    WINDOW = 4 | CAUSAL,
    SHAPED_SCORES = 8, /* a cap, sinks and slopes */
    MASK = 16,
    FP8 = 32,
    ROPE = 64,   /* of 64 columns, and the values are the keys, as in absorbed latent attention */
    MIXED = 128, /* a second sequence, of one query */
};

static const struct probe {
    kiln_dtype dtype;
    int size, heads, kv_heads, queries, keys;
    int page, block; /* 0 when it is not paged, or not sparse */
    int extras;
} PROBES[] = {
    {KILN_BF16, 64, 4, 1, 1, 613, 16, 0, CAUSAL | LSE},
    {KILN_F16, 64, 1, 1, 133, 141, 0, 0, CAUSAL},
    {KILN_F16, 64, 4, 2, 2, 37, 0, 0, SHAPED_SCORES | MASK},
    {KILN_BF16, 64, 2, 1, 21, 75, 16, 0, WINDOW | MIXED},
    {KILN_F16, 96, 2, 1, 1, 613, 16, 0, CAUSAL},
    {KILN_BF16, 96, 1, 1, 19, 133, 0, 0, LSE},
    {KILN_BF16, 96, 2, 2, 1, 21, 0, 0, 0},
    {KILN_F16, 96, 1, 1, 11, 21, 64, 0, CAUSAL},
    {KILN_BF16, 128, 4, 1, 1, 613, 16, 0, CAUSAL},
    {KILN_BF16, 128, 1, 1, 67, 133, 0, 0, CAUSAL | LSE},
    {KILN_F16, 128, 2, 1, 3, 21, 0, 0, CAUSAL},
    {KILN_F16, 128, 2, 1, 11, 67, 64, 0, CAUSAL | MIXED},
    {KILN_F16, 256, 2, 1, 1, 613, 16, 0, CAUSAL},
    {KILN_BF16, 256, 1, 1, 11, 83, 0, 0, CAUSAL},
    {KILN_BF16, 256, 2, 1, 1, 19, 0, 0, 0},
    {KILN_F16, 256, 1, 1, 11, 19, 64, 0, CAUSAL},
    {KILN_BF16, 512, 2, 1, 1, 67, 16, 0, CAUSAL},
    {KILN_F16, 512, 1, 1, 11, 35, 0, 0, CAUSAL},
    {KILN_F16, 512, 1, 1, 1, 19, 0, 0, 0},
    {KILN_BF16, 512, 1, 1, 9, 19, 16, 0, CAUSAL},
    {KILN_BF16, 512, 3, 1, 1, 613, 16, 0, ROPE | LSE},
    {KILN_F16, 512, 16, 1, 1, 19, 0, 0, ROPE},
    {KILN_F16, 64, 1, 1, 67, 131, 0, 64, 0},
    {KILN_BF16, 128, 1, 1, 11, 259, 0, 128, CAUSAL},
    {KILN_BF16, 128, 4, 1, 1, 83, 16, 0, CAUSAL | FP8},
    {KILN_F16, 64, 1, 1, 19, 67, 0, 0, CAUSAL | FP8},
};

_Static_assert(sizeof PROBES / sizeof *PROBES == ATTENTION_PROBE_COUNT, "the family counts the probes");

static bool has(const struct probe *probe, enum extras extra) {
    return (probe->extras & (int)extra) == (int)extra;
}

/* Takes the last `rank` sizes of the shape. */
static bool add(struct call *call, const char *name, kiln_dtype dtype, int rank, const int shape[4],
                struct error *error) {
    struct tensor tensor = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        tensor.shape[axis] = shape[4 - rank + axis];
    tensor_make_dense(&tensor);
    return call_set_operand(call, name, &tensor, error);
}

static bool add_queries(struct call *call, const struct probe *probe, struct error *error) {
    int rank = probe->page ? 3 : 4, tokens = probe->queries + has(probe, MIXED), heads = probe->heads;
    int shape[] = {1, tokens, heads, probe->size};
    return add(call, "q", probe->dtype, rank, shape, error) &&
           add(call, "out", probe->dtype, rank, shape, error) &&
           (!has(probe, ROPE) ||
            add(call, "q_rope", probe->dtype, rank, (int[]){1, tokens, heads, 64}, error)) &&
           (!has(probe, LSE) || add(call, "lse", KILN_F32, rank - 1, (int[]){0, 1, heads, tokens}, error)) &&
           (!has(probe, MASK) ||
            add(call, "mask", probe->dtype, 2, (int[]){0, 0, tokens, probe->keys}, error));
}

static bool add_caches(struct call *call, const struct probe *probe, struct error *error) {
    const struct attention_sources *names = call->op->detail;
    kiln_dtype dtype = has(probe, FP8) ? KILN_E4M3 : probe->dtype;
    int shape[] = {probe->page ? PAGES : 1, probe->page ? probe->page : probe->keys, probe->kv_heads,
                   probe->size};
    int one[] = {1, 1, 1, 1};
    if (!add(call, names->keys.name, dtype, 4, shape, error) ||
        !add(call, names->values.name, dtype, 4, shape, error))
        return false;
    if (has(probe, FP8))
        return add(call, probe->page ? "k_cache_scale" : "k_scale", KILN_F32, 4, one, error) &&
               add(call, probe->page ? "v_cache_scale" : "v_scale", KILN_F32, 4, one, error);
    if (!has(probe, ROPE))
        return true;
    probe_share(call, names->values.name, names->keys.name);
    shape[AXIS_COLUMN] = 64;
    return add(call, "k_rope", probe->dtype, 4, shape, error);
}

static bool add_indices(struct call *call, const struct probe *probe, struct error *error) {
    int batch = 1 + has(probe, MIXED);
    if (probe->block) {
        int shape[] = {1, probe->heads, (int)divide_up(probe->queries, probe->block), SPARSE_LIST};
        return add(call, "block_indices", KILN_I32, 4, shape, error) &&
               call_set_param(call, &(kiln_param){"block", KILN_VALUE_INT, .value.integer = probe->block},
                              error);
    }
    return !probe->page || (add(call, "block_table", KILN_I32, 2,
                                (int[]){0, 0, batch, (int)divide_up(probe->keys, probe->page)}, error) &&
                            add(call, "q_offsets", KILN_I32, 1, (int[]){[3] = batch + 1}, error) &&
                            add(call, "kv_lens", KILN_I32, 1, (int[]){[3] = batch}, error));
}

static bool shape_scores(struct call *call, const struct probe *probe, struct error *error) {
    /* Scores of random values then have a deviation of about 2, so that single keys matter. */
    kiln_param scale = {"scale", KILN_VALUE_REAL, .value.real = 5 / sqrt(probe->size)};
    int heads[] = {[3] = probe->heads};
    return call_set_param(call, &scale, error) &&
           call_set_text(call, "causal", has(probe, CAUSAL) ? "1" : "0", error) &&
           (!has(probe, WINDOW) || call_set_text(call, "window", "13", error)) &&
           (!has(probe, SHAPED_SCORES) ||
            (call_set_text(call, "softcap", "3", error) && add(call, "sinks", KILN_F32, 1, heads, error) &&
             add(call, "alibi_slopes", KILN_F32, 1, heads, error)));
}

bool attention_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    return call_init(call,
                     probe->page    ? "paged_attention"
                     : probe->block ? "block_sparse_attention"
                                    : "attention",
                     error) &&
           add_queries(call, probe, error) && add_caches(call, probe, error) &&
           add_indices(call, probe, error) && shape_scores(call, probe, error);
}

void attention_edit_probe(int index, const struct call *call) {
    const struct probe *probe = &PROBES[index];
    struct attention a = attention_read(call);
    for (int64_t i = 0; probe->block && i < tensor_elements(a.block_indices); i++)
        host_store(a.block_indices, i, (double)((2 + i) % divide_up(probe->keys, probe->block)));
    if (!probe->page)
        return;
    for (int64_t i = 0; i < tensor_elements(a.block_table); i++)
        host_store(a.block_table, i, (double)((3 * i + i / 7 + 1) % PAGES));
    host_store(a.q_offsets, 0, 0);
    for (int sequence = 0; sequence < a.batch; sequence++) {
        host_store(a.q_offsets, sequence + 1, probe->queries + sequence);
        host_store(a.kv_lens, sequence, probe->keys - 30 * sequence);
    }
}
