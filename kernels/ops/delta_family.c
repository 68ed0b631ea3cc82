/* The family of the delta rule: its table keys and its probes. */
#include <math.h>

#include "kernels/ops/delta_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"

enum {
    KEY_DTYPE,
    KEY_TOKENS,
    KEY_KEY_SIZE,
    KEY_COUNT
};

static const char *const DTYPES[] = {"f16", "bf16", "f32", NULL};

static const struct family_key KEYS[KEY_COUNT] = {
    [KEY_DTYPE] = {"dtype", DTYPES},
    [KEY_TOKENS] = {"tokens", NULL},
    [KEY_KEY_SIZE] = {"key_size", NULL},
};

static const struct key_advice ADVICE[KEY_COUNT] = {[KEY_KEY_SIZE] = {.reach = REACH_EXACT}};

static void key_values(const void *erased, int64_t *values) {
    const struct delta_problem *problem = erased;
    values[KEY_DTYPE] = problem->q.dtype - KILN_F16;
    values[KEY_TOKENS] = problem->tokens;
    values[KEY_KEY_SIZE] = problem->key_size;
}

void delta_claim_state(struct delta_problem *problem, struct plan *plan) {
    if (problem->state_out.dtype != KILN_DTYPE_NONE)
        return;
    struct tensor state = {.dtype = KILN_F32,
                           .rank = 4,
                           .shape = {problem->batch, problem->heads, problem->key_size, problem->value_size}};
    uint64_t address = plan_claim_scratch(plan, tensor_make_dense(&state));
    problem->state_out = (struct attention_view){
        address, {state.strides[0], state.strides[2], state.strides[1], 1}, .dtype = KILN_F32};
}

static void normalise_rows(const struct tensor *tensor) {
    int64_t length = tensor->shape[AXIS_COLUMN], stride = tensor->strides[AXIS_COLUMN];
    for (int64_t first = 0, count = tensor_elements(tensor); first < count; first += length) {
        int64_t start = element_offset(tensor, first);
        double squares = 0;
        for (int64_t i = 0; i < length; i++)
            squares += host_value(tensor, start + i * stride) * host_value(tensor, start + i * stride);
        for (int64_t i = 0; i < length; i++)
            host_store(tensor, start + i * stride, host_value(tensor, start + i * stride) / sqrt(squares));
    }
}

static void scale_sizes(const struct tensor *tensor, double factor) {
    for (int64_t i = 0; tensor_present(tensor) && i < tensor_elements(tensor); i++) {
        int64_t offset = element_offset(tensor, i);
        host_store(tensor, offset, factor * fabs(host_value(tensor, offset)));
    }
}

void delta_shape_inputs(const struct call *call, double most_decay) {
    normalise_rows(&call->operands[DELTA_Q]);
    normalise_rows(&call->operands[DELTA_K]);
    scale_sizes(&call->operands[DELTA_BETA], 1);
    scale_sizes(&call->operands[DELTA_G], -most_decay);
}

static const struct probe {
    kiln_dtype dtype;
    int tokens, key_size, value_size;
} PROBES[] = {
    {KILN_BF16, 35, 72, 24}, {KILN_F16, 35, 40, 8}, {KILN_BF16, 3, 168, 8},
    {KILN_F16, 3, 136, 8},   {KILN_F32, 2, 267, 5},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t keys[] = {1, probe->tokens, 1, probe->key_size},
                  values[] = {1, probe->tokens, 1, probe->value_size},
                  state[] = {1, 1, probe->key_size, probe->value_size};
    return call_init(call, "delta_rule", error) && call_set_dense(call, "q", probe->dtype, 4, keys, error) &&
           call_set_dense(call, "k", probe->dtype, 4, keys, error) &&
           call_set_dense(call, "v", probe->dtype, 4, values, error) &&
           call_set_dense(call, "beta", probe->dtype, 3, keys, error) &&
           call_set_dense(call, "g", KILN_F32, 3, keys, error) &&
           call_set_dense(call, "state", KILN_F32, 4, state, error) &&
           call_set_dense(call, "out", probe->dtype, 4, values, error) &&
           call_set_dense(call, "state_out", KILN_F32, 4, state, error);
}

static void edit_probe(int index, const struct call *call) {
    (void)index;
    delta_shape_inputs(call, 0.1);
}

const struct family delta_family = {
    .name = "delta_rule",
    .keys = KEYS,
    .key_count = KEY_COUNT,
    .key_values = key_values,
    .key_advice = ADVICE,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = edit_probe,
};
