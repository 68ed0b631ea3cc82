/* The cases of the routing family: many groups, bad offsets, and awkward logits, round tiny products. */
#include <stdio.h>

#include "kernels/ops/routing_problem.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

enum {
    ROWS = 40,
    GROUPS = 300,
    N = 8,
    K = 16,
};

static struct sample *routed_sample(const char *title, uint64_t seed, struct quant_case spec) {
    spec.call.a.values = spec.call.b.values = spec.call.a.values ? spec.call.a.values : KILN_BF16;
    spec.call.n = spec.call.n ? spec.call.n : N;
    spec.call.k = spec.call.k ? spec.call.k : K;
    struct sample *sample = quant_sample(title, seed, &spec);
    sample->family = &routing_family;
    return sample;
}

static void add_groups(struct rig *rig) {
    static const int SIZES[][2] = {
        {300, 2}, {40, 300}, {1, 1}, {129, 33}, {700, 257}, {3, 1025}, {90, ROUTING_MAX_GROUPS}};
    for (int i = 0; i < 2 * (rig->options.quick ? 2 : COUNT(SIZES) - !rig_is_large(rig)); i++) {
        struct quant_case spec = {
            {i % 2 ? OP_LIST : OP_GROUPED, .m = SIZES[i / 2][0], .groups = SIZES[i / 2][1]},
            .scale_spacing = i % 3   ? DENSE
                             : i % 2 ? REVERSED
                                     : GAPPED,
            .wide_indices = i % 4 > 1};
        rig_add_case(rig, routed_sample("many groups", (uint64_t)i, spec));
    }
}

/* Before the change, entry g of offsets is g * ROWS / GROUPS. */
static const struct bad_index {
    const char *operand;
    int index;
    int64_t value;
    const char *report;
} BAD_INDICES[] = {
    {"offsets", 151, 19, "offsets[151] is 19 but must be from 20 to 40"},
    {"offsets", GROUPS, 41, "offsets[300] is 41 but must be 40"},
    {"sizes", 2 * 270 + 1, K + 1, "sizes[270, 1] is 17 but must be from 0 to 16"},
    {"offsets", 0, 1, "offsets[0] is 1 but must be 0"},
    {"offsets", 0, -1, "offsets[0] is -1 but must be 0"},
    {"offsets", GROUPS, 39, "offsets[300] is 39 but must be 40"},
    {"offsets", 1, -1, "offsets[1] is -1 but must be from 0 to 40"},
    {"offsets", 256, 41, "offsets[256] is 41 but must be from 34 to 40"},
    {"offsets", 30, INT32_MAX, "offsets[30] is 2147483647 but must be from 3 to 40"},
    {"offsets", 30, INT32_MIN, "offsets[30] is -2147483648 but must be from 3 to 40"},
    {"offsets", 30, (INT64_C(1) << 32) + 4, "offsets[30] is 4294967300 but must be from 3 to 40"},
    {"offsets", 299, INT64_MIN, "offsets[299] is -9223372036854775808 but must be from 39 to 40"},
    {"sizes", 0, N + 1, "sizes[0, 0] is 9 but must be from 0 to 8"},
    {"sizes", 2 * 299, -1, "sizes[299, 0] is -1 but must be from 0 to 8"},
    {"sizes", 15, INT64_C(1) << 32, "sizes[7, 1] is 4294967296 but must be from 0 to 16"},
};

static void put_bad_index(struct sample *sample) {
    const struct bad_index *bad = &BAD_INDICES[sample->seed];
    struct tensor offsets = sample_operand(sample, "offsets", sample->image);
    struct tensor spoilt = sample_operand(sample, bad->operand, sample->image);
    quant_edit(sample);
    for (int64_t group = 0; group <= GROUPS; group++) {
        int64_t first_row = group * ROWS / GROUPS;
        put_element(&offsets, group, (double)first_row);
    }
    put_element(&spoilt, bad->index, (double)bad->value);
    snprintf(sample->bad_index, sizeof sample->bad_index, "%s", bad->report);
}

static void add_bad_indices(struct rig *rig) {
    for (int i = 0; i < (rig->options.quick ? 3 : COUNT(BAD_INDICES)); i++) {
        const struct bad_index *bad = &BAD_INDICES[i];
        struct quant_case spec = {
            {*bad->operand == 's' || i % 3 == 1 ? OP_LIST : OP_GROUPED, .m = ROWS, .groups = GROUPS},
            .wide_indices = bad->value != (int32_t)bad->value || i % 4 == 0};
        struct sample *sample = routed_sample("a bad index", (uint64_t)i, spec);
        sample->edit = put_bad_index;
        rig_add_case(rig, sample);
    }
}

static void add_experts(struct rig *rig) {
    static const struct {
        int tokens, experts, top_k, k;
        enum quant_data data;
    } ROUTINGS[] = {
        {9, 70, 3, 0, DATA_TIED_LOGITS},
        {14, 5, 2, 0, DATA_WILD_LOGITS},
        {2, MOE_MAX_EXPERTS, 8, 0, DATA_RANDOM},
        {140, 4, 2, 0, DATA_SKEWED},
        {1, 8, 8, 1030, DATA_RANDOM},
        {3, 40, MOE_MAX_TOP_K, 0, DATA_TIED_LOGITS},
        {8, 130, 4, 0, DATA_WILD_LOGITS},
        {64, 33, 1, 5, DATA_RANDOM},
        {65, 256, 2, 0, DATA_TIED_LOGITS},
        {600, 6, 3, 0, DATA_RANDOM},
        {5, 1, 1, 0, DATA_WILD_LOGITS},
        {64, 256, 8, 2048, DATA_RANDOM},
        {5000, MOE_MAX_EXPERTS, 8, 0, DATA_RANDOM},
        {3000, 9, 4, 0, DATA_WILD_LOGITS},
    };
    int count = rig->options.quick ? 4 : rig_is_large(rig) ? COUNT(ROUTINGS) : COUNT(ROUTINGS) - 3;
    for (int i = 0; i < (rig->options.quick ? 1 : 2) * count; i++) {
        int row = i % count, round = i / count;
        struct quant_case spec = {{OP_MOE, .a.values = GEMM_DTYPES[(row + 2 * round) % 3],
                                   .m = ROUTINGS[row].tokens, .k = ROUTINGS[row].k,
                                   .groups = ROUTINGS[row].experts, .top_k = ROUTINGS[row].top_k},
                                  .scale_spacing = i % 3 ? DENSE : SWAPPED,
                                  .out_spacing = i % 4 == 3 ? REVERSED : DENSE,
                                  .data = ROUTINGS[row].data};
        struct sample *sample = routed_sample("routing", (uint64_t)i, spec);
        set_param(&sample->calls[0], "renormalize", (row + round) % 2 ? "0" : "1");
        sample->run_twice = !rig->options.quick;
        rig_add_case(rig, sample);
    }
}

static void add_given_experts(struct rig *rig) {
    static const struct {
        int tokens, experts, ids, k;
        enum quant_data data;
    } ROUTINGS[] = {
        {1, 9, 8, 21, DATA_BAD_IDS},  {7, 5, 3, 0, DATA_BAD_IDS},
        {3, 4, 50, 0, DATA_SKEWED},   {70, MOE_MAX_EXPERTS, 4, 5, DATA_BAD_IDS},
        {1, 3, 300, 0, DATA_SKEWED},  {32, 70, 4, 0, DATA_RANDOM},
        {140, 3, 2, 0, DATA_SKEWED},  {2, 1, 1, 4100, DATA_RANDOM},
        {1, 4, 2, 4100, DATA_RANDOM}, {1100, 128, 8, 0, DATA_BAD_IDS},
    };
    const int count = rig->options.quick ? 4 : COUNT(ROUTINGS);
    for (int i = 0; i < (rig->options.quick ? 1 : 3) * count; i++) {
        int row = i % count, turn = row + i / count;
        struct quant_case spec = {{OP_EXPERTS, .a.values = GEMM_DTYPES[turn % 3], .m = ROUTINGS[row].tokens,
                                   .k = ROUTINGS[row].k, .groups = ROUTINGS[row].experts,
                                   .top_k = ROUTINGS[row].ids, .shares_rows = turn % 2},
                                  .a_spacing = turn % 3 == 1 ? SWAPPED : DENSE,
                                  .scale_spacing = turn % 3 == 2 ? REVERSED : PITCHED,
                                  .out_spacing = turn % 4 == 3 ? GAPPED : DENSE,
                                  .wide_indices = turn % 4 > 1,
                                  .data = ROUTINGS[row].data};
        struct sample *sample = routed_sample("given experts", (uint64_t)i, spec);
        sample->run_twice = !rig->options.quick;
        rig_add_case(rig, sample);
    }
}

void check_routing_cases(struct rig *rig) {
    add_groups(rig);
    add_bad_indices(rig);
    add_experts(rig);
    add_given_experts(rig);
}
