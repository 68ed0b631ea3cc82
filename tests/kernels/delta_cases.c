/* The delta rule: sizes, layouts, gates, yields, and what its tolerance must catch. */
#include <math.h>
#include <string.h>

#include "kernels/ops/delta_problem.h"
#include "kernels/ops/family.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

enum states {
    SEPARATE,
    ALIASED,
    ONLY_IN,
    ONLY_OUT,
    NO_STATE
};

enum data {
    MILD_DECAY,
    NO_GATE,
    FIERCE_DECAY, /* some tokens wipe the state, and those round them keep it */
    SIMILAR_KEYS,
    NAN_IN_ONE_HEAD
};

struct delta_case {
    kiln_dtype dtype;
    int batch, tokens, heads, key_size, value_size;
    enum states states;
    enum data data;
    enum spacing key_spacing, spacing;
    kiln_dtype out; /* by default `dtype` */
    const char *scale;
};

static void store_at(const struct tensor *tensor, int64_t index, double value) {
    host_store(tensor, element_offset(tensor, index), value);
}

static void edit_inputs(struct sample *sample) {
    static const double WIPES[] = {-INFINITY, -90, -3e4, -1e30, -17};
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    const struct tensor *k = &call.operands[DELTA_K], *g = &call.operands[DELTA_G];
    for (int64_t i = 0; sample->detail == SIMILAR_KEYS && i < tensor_elements(k); i++)
        store_at(k, i, fabs(host_value(k, element_offset(k, i))));
    delta_shape_inputs(&call, 0.1);
    for (int64_t i = 3; sample->detail == FIERCE_DECAY && i < tensor_elements(g); i += 13)
        store_at(g, i, WIPES[i % COUNT(WIPES)]);
    if (sample->detail == NAN_IN_ONE_HEAD)
        store_at(&call.operands[DELTA_V], 1, NAN);
}

static struct sample *delta_sample(const char *title, uint64_t seed, const struct delta_case *c) {
    struct sample *sample = sample_create(title, seed);
    struct call *call = sample_add_call(sample, "delta_rule");
    struct tensor keys = {
        .dtype = c->dtype, .rank = 4, .shape = {c->batch, c->tokens, c->heads, c->key_size}};
    struct tensor values = keys, gates = keys,
                  state = {.dtype = KILN_F32,
                           .rank = 4,
                           .shape = {c->batch, c->heads, c->key_size, c->value_size}};
    enum spacing written = c->spacing == REPEATED ? DENSE : c->spacing;
    values.shape[AXIS_COLUMN] = c->value_size;
    gates.rank = 3;
    set_operand(call, "q", place_spaced(sample, keys, c->key_spacing, ROLE_INPUT));
    set_operand(call, "k", place_spaced(sample, keys, c->key_spacing, ROLE_INPUT));
    set_operand(call, "v", place_spaced(sample, values, c->spacing, ROLE_INPUT));
    set_operand(call, "beta", place_spaced(sample, gates, c->spacing, ROLE_INPUT));
    gates.dtype = KILN_F32;
    if (c->data != NO_GATE)
        set_operand(call, "g", place_spaced(sample, gates, written, ROLE_INPUT));
    values.dtype = c->out ? c->out : c->dtype;
    set_operand(call, "out", place_spaced(sample, values, written, ROLE_OUTPUT));
    if (c->states == SEPARATE || c->states == ONLY_IN)
        set_operand(call, "state", place_spaced(sample, state, c->spacing, ROLE_INPUT));
    if (c->states != ONLY_IN && c->states != NO_STATE)
        set_operand(call, "state_out",
                    place_spaced(sample, state, written, c->states == ALIASED ? ROLE_UPDATED : ROLE_OUTPUT));
    if (c->states == ALIASED)
        set_operand(call, "state", call->operands[DELTA_STATE_OUT]);
    set_param(call, "scale", c->scale);
    sample->edit = edit_inputs;
    sample->detail = c->data;
    sample->family = &delta_family;
    return sample;
}

/* The first QUICK_CASES reach every kernel. */
static const struct delta_case CASES[] = {
    {KILN_BF16, 2, 1, 2, 128, 72, .states = ALIASED},
    {KILN_F16, 1, 35, 1, 256, 12, .states = SEPARATE},
    {KILN_BF16, 1, 34, 2, 40, 13, ONLY_OUT, FIERCE_DECAY, .out = KILN_F32},
    {KILN_F32, 1, 18, 1, 67, 9, SEPARATE, FIERCE_DECAY, .scale = "-2"},
    {KILN_F16, 2, 0, 2, 16, 8, .states = SEPARATE},
    {KILN_F16, 2, 3, 2, 8, 36, NO_STATE, .data = NAN_IN_ONE_HEAD},

    {KILN_BF16, 1, 97, 2, 128, 128, .states = ALIASED},
    {KILN_F16, 2, 64, 1, 128, 40, ONLY_IN, .data = NO_GATE},
    {KILN_F16, 1, 70, 1, 64, 32, SEPARATE, .data = FIERCE_DECAY},
    {KILN_BF16, 1, 70, 1, 64, 32, ONLY_OUT, .data = SIMILAR_KEYS},
    {KILN_F16, 1, 70, 1, 16, 32, ONLY_OUT, .data = SIMILAR_KEYS},
    {KILN_BF16, 1, 33, 1, 200, 136, .states = SEPARATE},
    {KILN_BF16, 1, 5, 2, 576, 20, .states = ALIASED},
    {KILN_F32, 1, 300, 1, 32, 12, ONLY_IN, .data = NO_GATE},
    {KILN_F16, 1, 1060, 1, 16, 8, NO_STATE, NO_GATE, .out = KILN_BF16},
    {KILN_BF16, 3, 7, 2, 1, 1, .states = SEPARATE},
    {KILN_F32, 1, 2, 1, 3, 576, .states = ALIASED},
    {KILN_BF16, 1, 0, 1, 8, 8, .states = ONLY_OUT},
    {KILN_BF16, 1, 3, 2, 0, 8, .states = SEPARATE},
    {KILN_BF16, 1, 3, 2, 8, 0, .states = SEPARATE},
    {KILN_BF16, 0, 3, 2, 8, 8, .states = SEPARATE},
};

enum {
    QUICK_CASES = 6
};

/* Past a kernel's span of tokens, or with --quick on just enough heads to stop between. */
static void check_yields(struct rig *rig, struct contender *contender) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    const struct device_info *info = &rig->device->info;
    int tokens = strstr(contender->label.text, "recurrent") ? 260 : 1030;
    const struct delta_case c = {KILN_BF16,
                                 1,
                                 rig->options.quick ? 2 : tokens,
                                 info->reads_host_memory ? info->units + 1 : 3,
                                 8,
                                 4,
                                 .states = ALIASED};
    struct sample *sample = delta_sample("yield and resume", 1, &c);
    sample_fill(sample);
    rig->device->worker_limit = 2;
    rig_check_sequence(rig, contender, sample, PACINGS, COUNT(PACINGS), 0);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

/* Whether the bounds accept the reference's own output, taken `shift` elements later and times `factor`. */
static bool accepts(const struct sample *sample, int operand, int64_t shift, double factor) {
    struct tensor output = sample_call_at(sample, 0, (uintptr_t)sample->image).operands[operand];
    int64_t count = tensor_elements(&output);
    for (int64_t i = 0; i < count; i++)
        store_at(&output, i, factor * sample->expected[operand].values[(i + shift) % count]);
    return expected_compare(&sample->expected[operand], &output, &(struct error){0});
}

static void check_tolerance(struct rig *rig) {
    const struct delta_case c = {KILN_BF16, 1, 300, 1, 64, 8, ONLY_OUT, .data = NO_GATE};
    struct sample *sample = delta_sample("the loosest tolerance", 1, &c);
    sample_fill(sample);
    sample_reference(sample);
    for (int operand = DELTA_OUT; operand <= DELTA_STATE_OUT; operand++) {
        bool ok = accepts(sample, operand, 0, 1) && !accepts(sample, operand, 0, 0) &&
                  !accepts(sample, operand, 1, 1) && !accepts(sample, operand, c.value_size, 1) &&
                  !accepts(sample, operand, 0, 1.03);
        rig_record(rig, rig->table, sample, ok,
                   &(struct error){KILN_DEVICE_ERROR, "it takes zeros, a shift or an error of 3%"});
    }
    sample_destroy(sample);
}

void check_delta_cases(struct rig *rig) {
    for (int i = 0; i < (rig->options.quick ? QUICK_CASES : COUNT(CASES)); i++)
        rig_add_case(rig, delta_sample("sizes and gates", (uint64_t)i, &CASES[i]));
    for (int i = 0; i < SPACING_COUNT; i += rig->options.quick ? 4 : 1) {
        struct delta_case c = {GEMM_DTYPES[i % 2], 2, 3, 2, 16, 12, i % 2 ? ALIASED : SEPARATE, .spacing = i};
        c.key_spacing = i % 2 ? PERMUTED : UPSIDE_DOWN;
        rig_add_case(rig, delta_sample("layouts of the values", (uint64_t)i, &c));
        c.key_spacing = i;
        c.spacing = PITCHED;
        rig_add_case(rig, delta_sample("layouts of the keys", (uint64_t)i, &c));
    }
    for (int i = 0; i < rig->contender_count; i++)
        if (!rig->contenders[i].variant || rig->contenders[i].variant->family == &delta_family)
            check_yields(rig, &rig->contenders[i]);
    if (rig->table)
        check_tolerance(rig);
}
