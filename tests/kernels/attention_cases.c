/* Attention against its reference: features, sizes, groups, pages, lengths and strides. Most cases are
 * aligned and have a head size with kernels of its own. */
#include "kernels/core/random.h"
#include "tests/kernels/attention_list.h"
#include "tests/kernels/suite.h"

static void add_features(struct rig *rig) {
    struct list list = {rig, "a feature", .quick_step = 5};
    int rounds = effort_of(rig) == EFFORT_HARDWARE ? COUNT(TUNED_SIZES) : 1;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < COUNT(FEATURES); i++)
            for (int shape = 0; shape < SHAPE_COUNT; shape++)
                list_add(&list, in_shape(rig, FEATURES[i], shape,
                                         TUNED_SIZES[rounds > 1 ? round : (i + shape) % 3]));
}

static void add_sizes(struct rig *rig) {
    static const int SIZES[][3] = {{8, 8},     {16, 40},       {40, 16},    {64, 128},  {72, 72},
                                   {96, 96},   {104, 88},      {128, 64},   {136, 136}, {192, 128},
                                   {256, 256}, {264, 8},       {8, 520},    {512, 512}, {576, 512},
                                   {576, 576}, {128, 128, 64}, {24, 32, 8}, {0, 64},    {64, -1}};
    struct list list = {rig, "head sizes", .quick_step = 7};
    for (int i = 0; i < COUNT(SIZES); i++) {
        struct attention_case spec = {
            .v_size = SIZES[i][1], .rope = SIZES[i][2], .causal = i % 3, .lse = i % 2};
        for (int shape = 0; shape < SHAPE_COUNT; shape++)
            list_add(&list, in_shape(rig, spec, shape, SIZES[i][0]));
    }
}

static void add_groups(struct rig *rig) {
    static const int HEADS[][2] = {{3, 3},  {8, 2},  {7, 1},   {16, 2}, {10, 2},
                                   {16, 1}, {24, 1}, {128, 1}, {142, 2}};
    struct list list = {rig, "groups", .quick_step = 7};
    for (int i = 0; i < COUNT(HEADS); i++) {
        for (int shape = 0; shape < SHAPE_COUNT; shape++) {
            struct attention_case spec = {.heads = HEADS[i][0],
                                          .kv_heads = HEADS[i][1],
                                          .causal = true,
                                          .sinks = i % 2,
                                          .alibi = i % 3 == 2,
                                          .lse = i % 2};
            spec = in_shape(rig, spec, shape, TUNED_SIZES[(i + shape) % 2]);
            for (int j = 0; spec.heads > 24 && j < spec.length_count; j++)
                spec.lengths[j] = (struct length){spec.lengths[j].queries % 13, spec.lengths[j].keys / 4 + 1};
            list_add(&list, spec);
        }
    }
}

static void add_pages(struct rig *rig) {
    static const int PAGES[] = {1, 3, 8, 24, 32, 64, 256};
    struct list list = {rig, "page sizes", .quick_step = 5};
    int sizes = effort_of(rig) == EFFORT_HARDWARE ? COUNT(TUNED_SIZES) : 1;
    for (int i = 0; i < 4 * COUNT(PAGES) * sizes; i++) {
        struct attention_case spec = {.page = PAGES[i / 4 % COUNT(PAGES)],
                                      .causal = true,
                                      .window = i & 2 ? 33 : 0,
                                      .spare_entries = i % 3};
        list_add(&list, in_shape(rig, spec, i & 1 ? MIXED : PAGED_DECODE,
                                 TUNED_SIZES[sizes > 1 ? i / 4 / COUNT(PAGES) : i % 3]));
    }
}

static const int EDGES[] = {0, 1, 15, 16, 17, 63, 64, 65, 79, 80, 81, 127, 128, 129, 255, 256, 257};

/* Every edge as a length of one batch, with 1, 8 and 9 queries, with as many as keys, and with more. */
static void add_paged_lengths(struct rig *rig, int size) {
    struct list list = {rig, "lengths round the edges of tiles", .quick_step = 5};
    for (int kind = 0; kind < 6; kind++) {
        struct attention_case spec = {
            .size = size, .heads = kind < 3 ? 2 : 1, .kv_heads = 1, .page = 16, .causal = true, .lse = true};
        spec.length_count = effort_of(rig) == EFFORT_HARDWARE || kind < 3 ? COUNT(EDGES) : 8;
        for (int i = 0; i < spec.length_count; i++) {
            const int queries[] = {1, 8, 9, EDGES[i], EDGES[i] + 20, EDGES[(i * 5 + 3) % 8]};
            spec.lengths[i] = (struct length){queries[kind], EDGES[i]};
        }
        list_add(&list, spec);
    }
}

static void add_lengths(struct rig *rig) {
    struct list list = {rig, "lengths round the edges of tiles", .quick_step = 11};
    int sizes = effort_of(rig) == EFFORT_HARDWARE ? COUNT(TUNED_SIZES) : 1;
    for (int round = 0; round < sizes; round++) {
        add_paged_lengths(rig, TUNED_SIZES[round]);
        for (int i = 0; i < 3 * COUNT(EDGES); i++) {
            int keys = EDGES[i / 3], other = EDGES[1 + i * 7 % (COUNT(EDGES) - 1)];
            const int queries[] = {1 + i % 8, other, keys + !keys};
            list_add(&list, (struct attention_case){.size = TUNED_SIZES[round],
                                                    1,
                                                    1,
                                                    {{queries[i % 3], keys}},
                                                    .causal = i % 4,
                                                    .window = i % 4 == 3 ? other : 0,
                                                    .lse = i % 2,
                                                    .sinks = i % 5 == 1});
        }
    }
}

static void add_spacings(struct rig *rig) {
    struct list list = {rig, "strides and offsets", .quick_step = 7};
    for (int spacing = DENSE; spacing < SPACING_COUNT; spacing++) {
        enum spacing writable = spacing == REPEATED ? DENSE : spacing;
        const struct attention_case specs[] = {
            {.q_spacing = spacing, .k_spacing = spacing, .v_spacing = spacing, .out_spacing = writable},
            {.q_spacing = spacing, .out_spacing = writable, .causal = true},
            {.k_spacing = spacing,
             .k_dtype = spacing % 2 ? KILN_E4M3 : 0,
             .scales = SCALE_TOKENS,
             .side_spacing = writable},
            {.v_spacing = spacing, .causal = true},
            {.side_spacing = writable,
             .mask = MASK_FULL,
             .gate = true,
             .sinks = true,
             .alibi = true,
             .lse = true},
        };
        for (int i = 0; i < COUNT(specs); i++)
            for (int shape = 0; shape < SHAPE_COUNT; shape++)
                if (i == 0 || effort_of(rig) == EFFORT_HARDWARE || shape == (i + spacing) % SHAPE_COUNT)
                    list_add(&list, in_shape(rig, specs[i], shape, TUNED_SIZES[(spacing + shape) % 2]));
    }
}

static const struct attention_case *any_feature(uint64_t *random_state) {
    return &FEATURES[random_between(random_state, 0, COUNT(FEATURES) - 1)];
}

/* The scores of one feature, the cache of another and the outputs of a third, on random lengths. */
static void add_mixtures(struct rig *rig) {
    static const int PAGES[] = {0, 0, 16, 16, 64, 5};
    struct list list = {rig, "a mixture", .quick_step = 9};
    bool hardware = effort_of(rig) == EFFORT_HARDWARE;
    uint64_t state = 1;
    for (int i = 0; i < (hardware ? 200 : 36); i++) {
        struct attention_case spec = *any_feature(&state);
        const struct attention_case *scores = any_feature(&state), *outputs = any_feature(&state);
        spec.page = PAGES[i % COUNT(PAGES)];
        spec.size = TUNED_SIZES[i % COUNT(TUNED_SIZES)];
        spec.kv_heads = (int)random_between(&state, 1, 2);
        spec.heads = spec.kv_heads * (int)random_between(&state, 1, hardware ? 6 : 2);
        spec.window = random_bits(&state) % 3 ? scores->window : (int)random_between(&state, 1, 200);
        spec.softcap = scores->softcap;
        spec.sinks |= outputs->sinks;
        spec.lse = spec.mask != MASK_LOWEST && (spec.lse || outputs->lse);
        spec.gate &= !spec.page;
        spec.poison = 0;
        spec.length_count = spec.page ? 3 : 1;
        for (int j = 0; j < spec.length_count; j++)
            spec.lengths[j] = (struct length){(int)random_between(&state, !spec.page,
                                                                  random_bits(&state) % 2 ? 8
                                                                  : hardware              ? 150
                                                                                          : 30),
                                              (int)random_between(&state, 0, hardware ? 600 : 140)};
        list_add(&list, spec);
    }
}

void check_attention_cases(struct rig *rig) {
    add_features(rig);
    add_sizes(rig);
    add_groups(rig);
    add_pages(rig);
    add_lengths(rig);
    add_spacings(rig);
    add_mixtures(rig);
}
