/* Attention that stops between tiles and resumes gives the bits of an undisturbed run. */
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

enum {
    FEWEST_UNITS = 2,
    TABLE_CASES = 3 /* the first few; a later one serves only the variants that fit no earlier one */
};

/* `batch` is for each unit of the device, and gives it more tiles than it has workers. */
static const struct attention_case SPECS[] = {
    {KILN_BF16,
     64,
     1,
     1,
     {{1, 40}, {1, 3}, {2, 20}, {1, 9}, {1, 530}, {1, 17}, {1, 1}, {1, 30}},
     8,
     24,
     .page = 16,
     .causal = true},
    {KILN_F16, 64, 4, 2, {{70, 80}}, .batch = 4, .causal = true},
    {KILN_BF16, 64, 4, 2, {{1, 600}, {66, 70}, {2, 20}}, 3, 9, .page = 16, .window = 550},
    {KILN_F16, 128, 2, 2, {{1, 40}, {1, 3}, {2, 70}}, 3, 9, .page = 16, .causal = true},
    {KILN_BF16, 128, 2, 2, {{130, 140}}, .batch = 2, .causal = true},
    {KILN_BF16, 96, 2, 2, {{1, 40}, {1, 3}, {2, 70}}, 3, 9, .page = 16, .causal = true},
    {KILN_F16, 96, 2, 2, {{130, 140}}, .batch = 2, .causal = true},
    {KILN_F16, 256, 1, 1, {{1, 40}, {1, 3}, {2, 20}}, 3, 9, .page = 16, .causal = true},
    {KILN_BF16, 256, 2, 2, {{20, 40}}, .batch = 3, .causal = true},
    {KILN_F16, 512, 1, 1, {{1, 20}, {1, 3}, {2, 9}}, 3, 6, .page = 16, .causal = true},
    {KILN_BF16, 512, 2, 1, {{20, 20}}, .batch = 3, .causal = true},
    {KILN_BF16,
     128,
     2,
     2,
     {{1, 40}, {1, 3}, {20, 70}},
     3,
     9,
     .page = 16,
     .causal = true,
     .k_dtype = KILN_E4M3},
    {KILN_BF16,
     MLA_SIZE,
     16,
     1,
     {{1, 20}},
     .batch = 6,
     .page = 16,
     .rope = MLA_ROPE,
     .values_are_keys = true},
};

void check_attention_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    bool *served = must_allocate((size_t)rig->contender_count * sizeof *served);
    int waiting = 0, for_table = rig->options.quick ? 1 : TABLE_CASES;
    for (int j = 0; j < rig->contender_count; j++) {
        const struct variant *variant = rig->contenders[j].variant;
        served[j] = variant && variant->family != &attention_family;
        waiting += !served[j];
    }
    for (int i = 0; i < COUNT(SPECS) && waiting; i++) {
        struct attention_case spec = SPECS[i];
        spec.batch *= (int)larger(rig->device->info.units, FEWEST_UNITS);
        spec.lse = true;
        struct sample *sample = attention_sample("a yield", (uint64_t)i, &spec);
        sample_fill(sample);
        for (int j = 0; j < rig->contender_count; j++) {
            struct contender *contender = &rig->contenders[j];
            if (served[j] ||
                !rig_check_sequence(rig, contender, sample, PACINGS, COUNT(PACINGS), !rig->options.quick))
                continue;
            served[j] = contender == rig->table ? i + 1 == for_table : rig->options.quick || i >= 1;
            waiting -= served[j];
        }
        sample_destroy(sample);
    }
    free(served);
}
