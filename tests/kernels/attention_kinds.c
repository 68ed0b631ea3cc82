/* Sparse, latent and long attention against the reference. */
#include <math.h>

#include "tests/kernels/attention_list.h"
#include "tests/kernels/suite.h"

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
        list_add(&list, spec);
    }
}

/* A GPU sorts a list 256 entries and 4096 key blocks at a time. */
static void add_long_lists(struct rig *rig) {
    struct list list = {rig, "a long list of blocks", .quick_step = 1};
    list_add(&list, (struct attention_case){KILN_F16, 8, 1, 1, {{2, 13000}}, .block = 1, .list = 300});
    list_add(&list, (struct attention_case){
                        KILN_BF16, 8, 1, 1, {{2, 13000}}, .block = 1, .list = 5, .window = 8500});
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
        {0, 16, 2, 1, {{1, 30}}, .latent = 64, .v_size = -1, .lse = true},
    };
    struct list list = {rig, "latent", .quick_step = 2};
    for (int i = 0; i < COUNT(SPECS); i++)
        list_add(&list, SPECS[i]);
    list = (struct list){rig, "one scale, which k_rope must not get", .quick_step = 1};
    list_add(&list, (struct attention_case){KILN_BF16,
                                            64,
                                            2,
                                            1,
                                            {{1, 40}},
                                            .rope = 16,
                                            .values_are_keys = true,
                                            .k_dtype = KILN_E4M3,
                                            .v_dtype = KILN_E4M3,
                                            .scales = SCALE_TENSOR});
    list_add(&list, (struct attention_case){KILN_F16,
                                            32,
                                            2,
                                            2,
                                            {{10, 40}},
                                            .rope = 8,
                                            .k_dtype = KILN_I8,
                                            .scales = SCALE_HEADS,
                                            .scale_dtype = KILN_BF16});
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
        list_add(&list, spec);
    }
}

/* Many splits of a decode, and on hardware more tiles than the device has workers. */
/* Hopper has a decode kernel of its own for these. */
static void add_e4m3_decodes(struct rig *rig) {
    static const int HEADS[][2] = {{8, 2}, {3, 3}, {7, 1}, {24, 1}, {32, 2}}, SIZES[] = {128, 64, 96, 128};
    struct list list = {rig, "e4m3 caches", .quick_step = 7};
    for (int i = 0; i < (effort_of(rig) == EFFORT_HARDWARE ? 40 : 2); i++)
        list_add(&list,
                 (struct attention_case){0,
                                         SIZES[i % COUNT(SIZES)],
                                         HEADS[i % COUNT(HEADS)][0],
                                         HEADS[i % COUNT(HEADS)][1],
                                         {{1, 700}, {8, 129}, {3, 2}, {0, 9}, {i % 2 ? 20 : 5, 300}, {2, 0}},
                                         6,
                                         i % 13 == 12 ? 60 : 6,
                                         .page = i % 7 == 6 ? 3 : 16,
                                         .causal = true,
                                         .window = i % 3 == 2 ? 200 : 0,
                                         .softcap = i % 9 == 4 ? 5 : 0,
                                         .sinks = i % 4 == 1,
                                         .lse = true,
                                         .k_dtype = KILN_E4M3,
                                         .scales = i % 3 ? SCALE_HEADS : SCALE_TENSOR});
}

static void add_long(struct rig *rig) {
    struct list list = {rig, "long", .quick_step = 100};
    list_add(&list, (struct attention_case){0, 64, 2, 1, {{1, 2100}}, .lse = true});
    list_add(&list, (struct attention_case){
                        0, 128, 4, 1, {{1, 4500}, {8, 1030}}, 2, .page = 16, .causal = true, .sinks = true});
    list_add(&list,
             (struct attention_case){0, 64, 1, 1, {{3, 5000}, {20, 2600}}, 2, .page = 16, .window = 1100});
    list_add(&list, (struct attention_case){0, 64, 1, 1, {{300, 700}}, .causal = true});
    for (int i = 0; effort_of(rig) == EFFORT_HARDWARE && i < COUNT(TUNED_SIZES); i++) {
        int size = TUNED_SIZES[i], wide = size / 256;
        list_add(&list, (struct attention_case){
                            0, size, 12 >> wide, 3, {{390, 390}}, .batch = 7, .causal = true, .lse = true});
        list_add(&list, (struct attention_case){0, size, 20, 20, {{130, 200 >> wide}}, .batch = 8 >> wide});
        list_add(&list, (struct attention_case){0, size, 2, 1, {{1100 >> wide, 2200}}, .causal = true});
        list_add(&list, (struct attention_case){0, size, 4, 2, {{1500, 1700}}, .window = 300});
        list_add(&list, (struct attention_case){
                            0, size, 4, 1, {{16, 9000}}, .page = 16, .causal = true, .lse = true});
        list_add(&list, (struct attention_case){
                            0, size, 8, 1, {{1, 70000 >> wide}}, .page = 16, .causal = true, .lse = true});
        list_add(
            &list,
            (struct attention_case){
                0, size, 8, 2, {{1, 900}, {1, 40}, {2, 257}}, 3, 150 >> wide, .page = 16, .causal = true});
        list_add(&list, (struct attention_case){0,
                                                size,
                                                4,
                                                1,
                                                {{1, 1500}, {1, 77}, {500, 900}, {4, 600}, {0, 50}},
                                                5,
                                                15 >> wide,
                                                .page = 16,
                                                .causal = true});
        list_add(
            &list,
            (struct attention_case){
                0, size, 12 >> wide, 3, {{1900, 1900}}, .block = 128 >> i % 2, .list = 3, .causal = i % 2});
    }
    if (effort_of(rig) != EFFORT_HARDWARE)
        return;
    list_add(&list, (struct attention_case){0,
                                            MLA_SIZE,
                                            16,
                                            1,
                                            {{1, 700}, {1, 100}},
                                            2,
                                            150,
                                            .rope = MLA_ROPE,
                                            .values_are_keys = true,
                                            .page = 16});
    list_add(&list,
             (struct attention_case){
                 0, 128, 16, 1, {{1, 300}, {1, 77}}, 2, .latent = MLA_SIZE, .rope = MLA_ROPE, .page = 64});
}

void check_attention_kinds(struct rig *rig) {
    add_sparse(rig);
    add_long_lists(rig);
    add_latent(rig);
    add_absorbed(rig);
    add_e4m3_decodes(rig);
    add_long(rig);
}
