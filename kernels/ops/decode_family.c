/* The family of decode_step: its table keys and its probes. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/decode_step.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"

static const struct family_key KEYS[] = {{"size", NULL}};

static void key_values(const void *problem, int64_t *values) {
    values[0] = ((const struct decode_problem *)problem)->size;
}

enum {
    ROWS = 2,
    HEADS = 3,
    ROPE_PAIRS = 4
};

static const struct probe {
    kiln_dtype dtype;
    int size;
    int32_t keys[ROWS];
} PROBES[] = {
    {KILN_BF16, 64, {37, 1}},
    {KILN_F16, 8, {3, DECODE_SHORT_KEYS + 1}},
    {KILN_BF16, 72, {2, 17}},
    {KILN_F16, 128, {16, 1}},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t pages =
        1 + divide_up(probe->keys[0], DECODE_LEAST_PAGE) + divide_up(probe->keys[1], DECODE_LEAST_PAGE);
    const int64_t token[] = {ROWS, 1, probe->size}, cache[] = {pages, DECODE_LEAST_PAGE, 1, probe->size};
    return call_begin(call, &decode_step_op, error) && call_set_text(call, "most_keys", "1024", error) &&
           call_set_dense(call, "q", probe->dtype, 3, (int64_t[]){ROWS, HEADS, probe->size}, error) &&
           call_set_dense(call, "out", probe->dtype, 3, (int64_t[]){ROWS, HEADS, probe->size}, error) &&
           call_set_dense(call, "k", probe->dtype, 3, token, error) &&
           call_set_dense(call, "v", probe->dtype, 3, token, error) &&
           call_set_dense(call, "frequencies", KILN_F32, 1, (int64_t[]){ROPE_PAIRS}, error) &&
           call_set_dense(call, "sequences", KILN_I32, 2, (int64_t[]){ROWS, 4}, error) &&
           call_set_dense(call, "origins", KILN_I64, 2, (int64_t[]){ROWS, 2}, error) &&
           call_set_dense(call, "pages", KILN_I32, 1, &pages, error) &&
           call_set_dense(call, "k_cache", probe->dtype, 4, cache, error) &&
           call_set_dense(call, "v_cache", probe->dtype, 4, cache, error);
}

void decode_make_sequences(const struct call *call, const int32_t *keys) {
    const struct tensor *operands = call->operands, *cache = &operands[DECODE_K_CACHE];
    struct decode_sequence *sequences = host_element(&operands[DECODE_SEQUENCES], 0);
    struct decode_origin *origins = host_element(&operands[DECODE_ORIGINS], 0);
    int32_t *pages = host_element(&operands[DECODE_PAGES], 0), used = 0, last = (int32_t)cache->shape[0] - 1;
    for (int row = 0; row < operands[DECODE_Q].shape[0]; row++) {
        uint64_t origin = (uint64_t)(row % 2 * cache->strides[0]) * sizeof(uint16_t);
        sequences[row] = (struct decode_sequence){keys[row], used, .position = keys[row] + 1000 * row};
        origins[row] = (struct decode_origin){origin, origin};
        for (int64_t left = divide_up(keys[row], cache->shape[1]); left > 0; left--, used++)
            pages[used] = (used % 2 ? 1 + used / 2 : last - used / 2) - row % 2;
    }
}

static void edit_probe(int index, const struct call *call) {
    decode_make_sequences(call, PROBES[index].keys);
}

const struct family decode_family = {
    .name = "decode",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = edit_probe,
};
