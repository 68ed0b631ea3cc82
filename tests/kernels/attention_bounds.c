/* The reference's error bounds are tight enough: they fail the exact result of a slightly different call. */
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

static struct param_value *param_of(struct call *call, const char *name) {
    int index = 0;
    while (strcmp(call->op->params[index].name, name) != 0)
        index++;
    return &call->params[index];
}

static void widen_window(struct call *call) {
    param_of(call, "window")->integer++;
}

static void stretch_scale(struct call *call) {
    param_of(call, "scale")->real *= 1.1;
}

static void drop_last_key(struct call *call) {
    struct attention a = attention_read(call);
    for (int64_t i = 0; i < a.batch; i++)
        host_store(a.kv_lens, i, host_value(a.kv_lens, i) - 1);
}

static void drop_sinks(struct call *call) {
    call->operands[op_operand_index(call->op, "sinks")].dtype = KILN_DTYPE_NONE;
}

static void zero_values(struct call *call) {
    struct attention a = attention_read(call);
    fill_with(attention_is_latent(&a) ? a.w_uv : a.v.values, 0);
}

/* All are bf16, whose bounds are the widest. */
static const struct mistake {
    const char *title;
    void (*make)(struct call *call);
    struct attention_case spec;
} MISTAKES[] = {
    {"an output of zeros", zero_values, {KILN_BF16, 64, 1, 1, {{1, 2100}}, .causal = true}},
    {"an output of zeros", zero_values, {KILN_BF16, 16, 2, 1, {{1, 70}}, .latent = 64, .hidden = 32}},
    {"a window off by one", widen_window, {KILN_BF16, 128, 2, 1, {{37, 83}}, .window = 64, .softcap = 50}},
    {"a window off by one", widen_window, {KILN_BF16, 16, 4, 1, {{20, 60}}, .latent = 64, .window = 30}},
    {"a dropped key", drop_last_key, {KILN_BF16, 64, 16, 1, {{8, 613}}, .page = 16}},
    {"a dropped key",
     drop_last_key,
     {KILN_BF16, 128, 4, 1, {{8, 83}}, .page = 16, .k_dtype = KILN_E4M3, .scales = SCALE_TENSOR}},
    {"a scale off by a tenth", stretch_scale, {KILN_BF16, 512, 4, 1, {{1, 90}}, .causal = true}},
    {"no sinks", drop_sinks, {KILN_BF16, 64, 4, 2, {{2, 90}}, .sinks = true}},
};

/* Whether the sample accepts the result of its call after `change`. */
static bool accepts(const struct sample *sample, void (*change)(struct call *call)) {
    char *image = must_allocate(sample->size);
    memcpy(image, sample->image, sample->size);
    struct call call = sample_call_at(sample, 0, (uintptr_t)image);
    struct expected outputs[OP_MAX_OPERANDS] = {0};
    struct error error;
    if (change)
        change(&call);
    must(call.op->reference(&call, outputs, &error), &error);
    int index = op_operand_index(call.op, "out");
    const struct tensor *out = &call.operands[index];
    for (int64_t i = 0; i < tensor_elements(out); i++)
        host_store(out, element_offset(out, i), outputs[index].values[i]);
    bool accepted = sample_check_values(sample, image, &error);
    expected_free(&outputs[index]);
    free(image);
    return accepted;
}

void check_attention_bounds(struct rig *rig) {
    for (int i = 0; i < COUNT(MISTAKES); i++) {
        struct sample *sample = attention_sample(MISTAKES[i].title, (uint64_t)i, &MISTAKES[i].spec);
        sample_fill(sample);
        sample_reference(sample);
        rig_record(rig, rig->table, sample, accepts(sample, NULL) && !accepts(sample, MISTAKES[i].make),
                   &(struct error){KILN_DEVICE_ERROR, "the bounds do not tell it from the right result"});
        sample_destroy(sample);
    }
}
