/* The family of kv_append: its table keys and its probes. */
#include "kernels/ops/append_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"

static const struct family_key KEYS[] = {{"tokens", NULL}};

static void key_values(const void *problem, int64_t *values) {
    values[0] = ((const struct append_problem *)problem)->tokens;
}

static const struct probe {
    kiln_dtype source, k_cache, v_cache;
    int columns;
} PROBES[] = {
    {KILN_BF16, KILN_BF16, KILN_E4M3, 24},
    {KILN_F16, KILN_I8, KILN_F32, 5},
};

static const int SLOTS[] = {7, -1, 2, 7, 11};

enum {
    TOKENS = sizeof SLOTS / sizeof *SLOTS,
    PAGES = 4,
    PAGE_SIZE = 3,
    HEADS = 2
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t source[] = {TOKENS, HEADS, probe->columns},
                  cache[] = {PAGES, PAGE_SIZE, HEADS, probe->columns};
    return call_init(call, "kv_append", error) &&
           call_set_dense(call, "k", probe->source, 3, source, error) &&
           call_set_dense(call, "v", probe->source, 3, source, error) &&
           call_set_dense(call, "slots", KILN_I32, 1, source, error) &&
           call_set_dense(call, "k_cache", probe->k_cache, 4, cache, error) &&
           call_set_dense(call, "v_cache", probe->v_cache, 4, cache, error) &&
           call_set_dense(call, index ? "k_cache_scale" : "v_cache_scale", KILN_F32, 0, NULL, error);
}

static void edit_probe(int index, const struct call *call) {
    for (int i = 0; i < TOKENS; i++)
        host_store(&call->operands[op_operand_index(call->op, "slots")], i, SLOTS[i]);
    host_store(&call->operands[op_operand_index(call->op, index ? "k_cache_scale" : "v_cache_scale")], 0,
               0.007);
}

const struct family append_family = {
    .name = "kv_append",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = edit_probe,
};
