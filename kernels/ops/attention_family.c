/* The attention family and its table keys. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/family.h"

enum {
    KEY_DTYPE,
    KEY_CACHE,
    KEY_QK,
    KEY_V,
    KEY_GROUP,
    KEY_ROWS,
    KEY_BATCH,
    KEY_QUERIES,
    KEY_KEYS,
    KEY_WINDOW,
    KEY_KIND,
    KEY_BLOCK,
    KEY_COUNT
};

enum kind {
    KIND_DENSE,
    KIND_PAGED,
    KIND_SPARSE
};

static const char *const DTYPES[] = {"f16", "bf16", NULL};
static const char *const CACHES[] = {"16bit", "8bit", NULL};
static const char *const KINDS[] = {"dense", "paged", "sparse", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_DTYPE] = {"dtype", DTYPES}, [KEY_CACHE] = {"cache", CACHES},   [KEY_QK] = {"qk", NULL},
    [KEY_V] = {"v", NULL},           [KEY_GROUP] = {"group", NULL},     [KEY_ROWS] = {"rows", NULL},
    [KEY_BATCH] = {"batch", NULL},   [KEY_QUERIES] = {"queries", NULL}, [KEY_KEYS] = {"keys", NULL},
    [KEY_WINDOW] = {"window", NULL}, [KEY_KIND] = {"kind", KINDS},      [KEY_BLOCK] = {"block", NULL},
};

static const struct key_advice ADVICE[KEY_COUNT] = {
    [KEY_QK] = {.reach = REACH_EXACT},    [KEY_V] = {.reach = REACH_EXACT},
    [KEY_GROUP] = {.reach = REACH_EXACT}, [KEY_ROWS] = {.is_batch = true},
    [KEY_BATCH] = {.is_batch = true},     [KEY_QUERIES] = {.reach = REACH_ANY, .is_batch = true},
    [KEY_KEYS] = {.is_batch = true},      [KEY_WINDOW] = {.reach = REACH_EXACT},
    [KEY_BLOCK] = {.reach = REACH_EXACT},
};

static const struct batch_rule BATCH_RULE = {
    .key = KEY_QUERIES,
    .most = ATTENTION_SIZE_GRAIN,
    .mixes = true,
    .count_key = KEY_BATCH,
    .rung_key = KEY_ROWS,
    .sizes = {{1, 1}, {16, 1}, {1, ATTENTION_SIZE_GRAIN}, {16, ATTENTION_SIZE_GRAIN}, {1, 256}},
};

static void key_values(const void *erased, int64_t *values) {
    const struct attention_problem *problem = erased;
    kiln_dtype dtype = problem->q.dtype;
    bool sparse = problem->block_indices.dtype != KILN_DTYPE_NONE,
         paged = problem->block_table.dtype != KILN_DTYPE_NONE;
    values[KEY_DTYPE] = dtype - KILN_F16;
    values[KEY_CACHE] = problem->k.values.dtype != dtype || problem->v.values.dtype != dtype;
    values[KEY_QK] = problem->qk_size + problem->rope_size;
    values[KEY_V] = problem->v_size;
    values[KEY_GROUP] = problem->heads / problem->kv_heads;
    values[KEY_QUERIES] = divide_up(problem->queries, problem->q_offsets.dtype ? problem->batch : 1);
    values[KEY_ROWS] = values[KEY_QUERIES] * values[KEY_GROUP];
    values[KEY_BATCH] = problem->batch;
    values[KEY_KEYS] = problem->keys;
    values[KEY_WINDOW] = problem->window;
    values[KEY_KIND] = sparse ? KIND_SPARSE : paged ? KIND_PAGED : KIND_DENSE;
    values[KEY_BLOCK] = sparse ? problem->block_size : problem->page_size;
}

const struct family attention_family = {
    .name = "attention",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .batch_rule = &BATCH_RULE,
    .probe_count = ATTENTION_PROBE_COUNT,
    .probe = attention_probe,
    .edit_probe = attention_edit_probe,
};
