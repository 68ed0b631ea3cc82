/* No plan makes room for the scores: at ten times the length, its scratch is at most about ten times as
 * large. */
#include "kernels/table/forced.h"
#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

enum {
    LENGTH = 4096,
    FACTOR = 10,
    SLACK = 1 << 20 /* bytes, for what is rounded up or starts only at some length */
};

static const uint64_t NOWHERE = UINT64_C(1) << 40; /* nothing is run, so the tensors need no memory */

static const struct attention_case SPECS[] = {
    {KILN_BF16, 128, 8, 2, {{LENGTH, LENGTH}}, .causal = true, .lse = true},
    {KILN_F16, 512, 2, 2, {{LENGTH, LENGTH}}, .gate = true},
    {KILN_F16, 64, 8, 2, {{1, LENGTH}}, .batch = 16, .page = 16, .causal = true},
    {KILN_BF16, 128, 8, 2, {{1, LENGTH}, {LENGTH, LENGTH}}, 2, .page = 16, .causal = true},
    {KILN_BF16, 256, 8, 2, {{LENGTH, LENGTH}}, .page = 1, .window = 1000},
    {KILN_BF16, 128, 8, 8, {{LENGTH, LENGTH}}, .block = 64, .list = 8},
    {KILN_F16, 96, 8, 8, {{LENGTH, LENGTH}}, .block = 4, .list = 8},
    {KILN_BF16, 128, 16, 1, {{1, LENGTH}}, .batch = 4, .page = 64, .latent = MLA_SIZE, .rope = MLA_ROPE},
    {KILN_BF16, 128, 16, 1, {{1, LENGTH}}, .latent = MLA_SIZE, .hidden = 1024},
};

static struct attention_case lengthened(struct attention_case spec) {
    for (struct length *length = spec.lengths; length->keys; length++)
        *length = (struct length){length->queries == 1 ? 1 : FACTOR * length->queries, FACTOR * length->keys};
    return spec;
}

static bool measure(struct rig *rig, const struct contender *contender, const struct sample *sample,
                    uint64_t *size, struct error *error) {
    struct call call = sample_call_at(sample, 0, NOWHERE);
    struct plan plan = {.scratch = 2 * NOWHERE};
    struct helpers helpers = {.table = engine_table(rig->engine)};
    bool planned = call_check(&call, error) &&
                   (contender->variant ? forced_plan_helped(rig->device, helpers, contender->variant,
                                                            &contender->knobs, &call, &plan, error)
                                       : engine_plan(rig->engine, &call, &plan, error));
    *size = plan.scratch_size;
    plan_clear(&plan);
    return planned;
}

static void check_growth(struct rig *rig, struct contender *contender, const struct sample *small,
                         const struct sample *large) {
    uint64_t before, after;
    struct error error;
    bool ok =
        measure(rig, contender, small, &before, &error) && measure(rig, contender, large, &after, &error);
    if (!ok && contender->variant && error.status == KILN_BAD_VARIANT)
        return;
    if (ok && after > (FACTOR + 1) * before + SLACK)
        ok = fail(&error, KILN_DEVICE_ERROR, "its scratch grows from %llu to %llu bytes",
                  (unsigned long long)before, (unsigned long long)after);
    rig_record(rig, contender, large, ok, &error);
}

void check_attention_scratch(struct rig *rig) {
    for (int i = 0; i < COUNT(SPECS); i++) {
        struct attention_case longer = lengthened(SPECS[i]);
        struct sample *small = attention_sample("", 0, &SPECS[i]),
                      *large = attention_sample("ten times the length", 0, &longer);
        for (struct contender *each = rig->contenders; each < rig->contenders + rig->contender_count; each++)
            if (!each->variant || each->variant->family == &attention_family)
                check_growth(rig, each, small, large);
        sample_destroy(small);
        sample_destroy(large);
    }
}
