/* Attention against its reference: features, sizes, groups, pages, lengths and strides. Most cases are
 * aligned and have a head size with kernels of its own. */
#include <math.h>

#include "kernels/core/random.h"
#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

static const int TUNED_SIZES[] = {64, 128, 96, 256, 512};

enum shape {
    DECODE,
    PREFILL,
    PAGED_DECODE,
    MIXED,
    SHAPE_COUNT
};

/* A quick run takes one case in `quick_step` of each list. Steps are prime to the lists' periods. */
struct list {
    struct rig *rig;
    const char *title;
    int quick_step, count;
};

static void add(struct list *list, struct attention_case spec) {
    int number = list->count++;
    if (list->rig->options.quick && number % list->quick_step)
        return;
    spec.dtype = spec.dtype ? spec.dtype : __builtin_parity((unsigned)number) ? KILN_F16 : KILN_BF16;
    struct sample *sample = attention_sample(list->title, (uint64_t)number, &spec);
    sample->run_twice = number % 8 == 7;
    rig_add_case(list->rig, sample);
}

static void set_lengths(struct attention_case *spec, const struct length *lengths, int count) {
    spec->length_count = count;
    for (int i = 0; i < count; i++)
        spec->lengths[i] = lengths[i];
}

/* Gives a case its heads and lengths. On hardware they span several tiles and splits. */
static struct attention_case in_shape(const struct rig *rig, struct attention_case spec, enum shape shape,
                                      int size) {
    static const struct length LENGTHS[2][SHAPE_COUNT][4] = {
        {{{2, 90}}, {{37, 83}}, {{1, 17}, {1, 300}, {1, 64}, {1, 1}}, {{1, 70}, {35, 81}, {3, 3}, {1, 16}}},
        {{{2, 1100}},
         {{150, 275}},
         {{1, 17}, {1, 1300}, {1, 512}, {1, 1}},
         {{1, 700}, {140, 281}, {3, 3}, {9, 16}}},
    };
    bool paged = shape >= PAGED_DECODE;
    spec.size = size;
    spec.heads = spec.heads ? spec.heads : shape == DECODE || shape == PAGED_DECODE ? 4 : 2;
    spec.kv_heads = spec.kv_heads ? spec.kv_heads : shape == MIXED ? 1 : 2;
    spec.page = !paged ? 0 : spec.page ? spec.page : 16;
    spec.gate &= !paged;
    set_lengths(&spec, LENGTHS[effort_of(rig) == EFFORT_HARDWARE][shape], paged ? 4 : 1);
    spec.batch = paged ? 4 : spec.poison != 0 ? 4 : shape == DECODE ? 2 : 1;
    return spec;
}

static const struct attention_case FEATURES[] = {
    {.causal = false},
    {.causal = true},
    {.causal = true, .lse = true},
    {.window = 1},
    {.window = 20, .lse = true},
    {.window = 64},
    {.softcap = 2.5},
    {.causal = true, .softcap = 50, .sharpness = 12},
    {.causal = true, .sinks = true, .lse = true},
    {.alibi = true, .side_dtype = KILN_F32},
    {.causal = true, .alibi = true},
    {.mask = MASK_FULL, .lse = true},
    {.mask = MASK_MATRIX, .causal = true, .side_dtype = KILN_F32},
    {.mask = MASK_KEYS, .side_dtype = KILN_F16},
    {.mask = MASK_LOWEST, .side_dtype = KILN_F32},
    {.gate = true, .causal = true},
    {.gate = true, .side_dtype = KILN_F32, .out_dtype = KILN_F32},
    {.out_dtype = KILN_F16, .causal = true, .wide_indices = true, .spare_entries = 40},
    {.out_dtype = KILN_BF16, .dtype = KILN_F16},
    {.sharpness = -1, .causal = true, .lse = true},
    {.sharpness = 1e-60, .causal = true}, /* a scale of 0 in f32 */
    {.sharpness = 40, .lse = true},
    {.poison = NAN, .causal = true, .lse = true},
    {.poison = INFINITY},
    {.k_dtype = KILN_E4M3, .causal = true},
    {.k_dtype = KILN_E4M3, .scales = SCALE_TENSOR, .causal = true, .lse = true},
    {.k_dtype = KILN_E5M2, .scales = SCALE_HEADS, .scale_dtype = KILN_BF16},
    {.k_dtype = KILN_E4M3FNUZ, .scales = SCALE_TOKENS, .window = 40},
    {.k_dtype = KILN_E5M2FNUZ, .v_dtype = KILN_E4M3, .scales = SCALE_GROUPS, .scale_dtype = KILN_E8M0},
    {.k_dtype = KILN_I8, .scales = SCALE_TOKENS, .scale_dtype = KILN_F16, .causal = true},
    {.k_dtype = KILN_U8, .scales = SCALE_RAGGED, .zero_dtype = KILN_U8, .heads = 4, .kv_heads = 4},
    {.k_dtype = KILN_I8, .scales = SCALE_GROUPS, .zero_dtype = KILN_F32},
    {.v_dtype = KILN_E4M3, .scales = SCALE_HEADS, .zero_dtype = KILN_I32},
    {.window = 50,
     .softcap = 4,
     .sinks = true,
     .alibi = true,
     .mask = MASK_FULL,
     .gate = true,
     .lse = true,
     .sharpness = -1},
};

static void add_features(struct rig *rig) {
    struct list list = {rig, "a feature", .quick_step = 5};
    int rounds = effort_of(rig) == EFFORT_HARDWARE ? COUNT(TUNED_SIZES) : 1;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < COUNT(FEATURES); i++)
            for (int shape = 0; shape < SHAPE_COUNT; shape++)
                add(&list,
                    in_shape(rig, FEATURES[i], shape, TUNED_SIZES[rounds > 1 ? round : (i + shape) % 3]));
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
            add(&list, in_shape(rig, spec, shape, SIZES[i][0]));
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
            add(&list, spec);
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
        add(&list, in_shape(rig, spec, i & 1 ? MIXED : PAGED_DECODE,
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
        add(&list, spec);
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
            add(&list, (struct attention_case){.size = TUNED_SIZES[round],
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
                    add(&list, in_shape(rig, specs[i], shape, TUNED_SIZES[(spacing + shape) % 2]));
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
        add(&list, spec);
    }
}

static void add_sparse(struct rig *rig) {
    static const int BLOCKS[] = {64, 128, 16, 1, 24, 256, 32};
    struct list list = {rig, "sparse", .quick_step = 5};
    bool hardware = effort_of(rig) == EFFORT_HARDWARE;
    for (int i = 0; i < (hardware ? 20 : 3) * COUNT(BLOCKS); i++) {
        int block = BLOCKS[i % COUNT(BLOCKS)], queries = i % 4 == 3 ? 3 : hardware ? 300 + i : 70;
        struct attention_case spec = FEATURES[i < 2 * COUNT(BLOCKS) ? i % 3 : i * 5 % COUNT(FEATURES)];
        spec = in_shape(rig, spec, PREFILL, TUNED_SIZES[i % (hardware ? COUNT(TUNED_SIZES) : 2)]);
        spec.lengths[0] = (struct length){queries, i % 3 == 1 ? queries : queries + 200};
        spec.kv_heads = i % 2 ? spec.heads : 1;
        spec.batch = 1 + (i % 5 == 1);
        spec.gate = false;
        spec.block = block;
        spec.list = i == 16 ? 0 : block < 16 ? 40 : 4;
        spec.shared_lists = i % 6 == 1;
        add(&list, spec);
    }
}

static void add_latent(struct rig *rig) {
    static const struct attention_case SPECS[] = {
        {0, 16, 2, 1, {{1, 70}}, .batch = 2, .latent = 64, .v_size = 24},
        {0,
         8,
         3,
         1,
         {{2, 40}, {2, 1}, {2, 33}},
         3,
         .page = 16,
         .latent = MLA_SIZE,
         .rope = MLA_ROPE,
         .causal = true},
        {0, 13, 3, 1, {{3, 50}}, .batch = 2, .latent = 40, .rope = 8, .v_size = 5, .hidden = 37, .lse = true},
        {0, 8, 16, 1, {{1, 90}}, .latent = MLA_SIZE, .rope = MLA_ROPE, .lse = true, .out_dtype = KILN_F32},
        {0,
         16,
         4,
         1,
         {{1, 70}, {1, 0}},
         2,
         .page = 3,
         .latent = 128,
         .k_dtype = KILN_E4M3,
         .scales = SCALE_GROUPS,
         .rope = 16},
        {0,
         16,
         4,
         1,
         {{20, 60}},
         .latent = 64,
         .window = 30,
         .softcap = 3,
         .sinks = true,
         .alibi = true,
         .mask = MASK_FULL},
        {0,
         16,
         2,
         1,
         {{2, 30}},
         .batch = 3,
         .latent = 32,
         .rope = 8,
         .q_spacing = PERMUTED,
         .k_spacing = GAPPED,
         .v_spacing = SWAPPED,
         .out_spacing = REVERSED},
        {0, 16, 2, 1, {{1, 30}}, .latent = 64, .k_dtype = KILN_E5M2, .scales = SCALE_TENSOR},
        {0, 16, 2, 1, {{1, 30}}, .latent = 64, .hidden = 48, .k_dtype = KILN_F32},
        {0, 16, 2, 1, {{1, 30}}, .batch = 4, .latent = 64, .poison = NAN},
        {0, 16, 2, 1, {{1, 0}}, .latent = 64, .hidden = 16, .lse = true},
    };
    struct list list = {rig, "latent", .quick_step = 2};
    for (int i = 0; i < COUNT(SPECS); i++)
        add(&list, SPECS[i]);
}

/* What MLA asks of a kernel, without the products that make its reference slow. */
static void add_absorbed(struct rig *rig) {
    static const int HEADS[] = {16, 5, 32, 128, 64};
    struct list list = {rig, "absorbed latent", .quick_step = 8};
    bool hardware = effort_of(rig) == EFFORT_HARDWARE;
    for (int i = 0; i < (hardware ? 60 : 6); i++) {
        struct attention_case spec = {.size = MLA_SIZE,
                                      HEADS[i % (hardware ? COUNT(HEADS) : 2)],
                                      1,
                                      .rope = MLA_ROPE,
                                      .values_are_keys = true,
                                      .page = i % 3 == 2 ? 0
                                              : i % 3    ? 64
                                                         : 16,
                                      .causal = true,
                                      .lse = i % 2,
                                      .window = i % 7 == 5 ? 50 : 0,
                                      .sinks = i % 11 == 4};
        int queries = i % 4 == 1 ? 2 : 1;
        const struct length lengths[] = {
            {queries, hardware ? 650 + 13 * i : 130}, {queries, 64}, {queries, 1}, {queries, 0}};
        set_lengths(&spec, lengths, spec.page ? COUNT(lengths) : 1);
        add(&list, spec);
    }
}

/* Many splits of a decode, and on hardware more tiles than the device has workers. */
static void add_long(struct rig *rig) {
    struct list list = {rig, "long", .quick_step = 100};
    add(&list, (struct attention_case){0, 64, 2, 1, {{1, 2100}}, .lse = true});
    add(&list, (struct attention_case){
                   0, 128, 4, 1, {{1, 4500}, {8, 1030}}, 2, .page = 16, .causal = true, .sinks = true});
    add(&list, (struct attention_case){0, 64, 1, 1, {{3, 5000}, {20, 2600}}, 2, .page = 16, .window = 1100});
    add(&list, (struct attention_case){0, 64, 1, 1, {{300, 700}}, .causal = true});
    for (int i = 0; effort_of(rig) == EFFORT_HARDWARE && i < COUNT(TUNED_SIZES); i++) {
        int size = TUNED_SIZES[i], wide = size / 256;
        add(&list, (struct attention_case){
                       0, size, 12 >> wide, 3, {{390, 390}}, .batch = 7, .causal = true, .lse = true});
        add(&list, (struct attention_case){0, size, 20, 20, {{130, 200 >> wide}}, .batch = 8 >> wide});
        add(&list, (struct attention_case){0, size, 2, 1, {{1100 >> wide, 2200}}, .causal = true});
        add(&list, (struct attention_case){0, size, 4, 2, {{1500, 1700}}, .window = 300});
        add(&list,
            (struct attention_case){0, size, 4, 1, {{16, 9000}}, .page = 16, .causal = true, .lse = true});
        add(&list, (struct attention_case){
                       0, size, 8, 1, {{1, 70000 >> wide}}, .page = 16, .causal = true, .lse = true});
        add(&list,
            (struct attention_case){
                0, size, 8, 2, {{1, 900}, {1, 40}, {2, 257}}, 3, 150 >> wide, .page = 16, .causal = true});
        add(&list, (struct attention_case){0,
                                           size,
                                           4,
                                           1,
                                           {{1, 1500}, {1, 77}, {500, 900}, {4, 600}, {0, 50}},
                                           5,
                                           15 >> wide,
                                           .page = 16,
                                           .causal = true});
        add(&list,
            (struct attention_case){
                0, size, 12 >> wide, 3, {{1900, 1900}}, .block = 128 >> i % 2, .list = 3, .causal = i % 2});
    }
    if (effort_of(rig) != EFFORT_HARDWARE)
        return;
    add(&list, (struct attention_case){0,
                                       MLA_SIZE,
                                       16,
                                       1,
                                       {{1, 700}, {1, 100}},
                                       2,
                                       150,
                                       .rope = MLA_ROPE,
                                       .values_are_keys = true,
                                       .page = 16});
    add(&list, (struct attention_case){
                   0, 128, 16, 1, {{1, 300}, {1, 77}}, 2, .latent = MLA_SIZE, .rope = MLA_ROPE, .page = 64});
}

void check_attention_cases(struct rig *rig) {
    add_features(rig);
    add_sizes(rig);
    add_groups(rig);
    add_pages(rig);
    add_lengths(rig);
    add_spacings(rig);
    add_mixtures(rig);
    add_sparse(rig);
    add_latent(rig);
    add_absorbed(rig);
    add_long(rig);
}
