#include "tests/kernels/attention_list.h"

#include <math.h>

const int TUNED_SIZES[] = {64, 128, 96, 256, 512};

void list_add(struct list *list, struct attention_case spec) {
    int number = list->count++;
    if (list->rig->options.quick && number % list->quick_step)
        return;
    spec.dtype = spec.dtype ? spec.dtype : __builtin_parity((unsigned)number) ? KILN_F16 : KILN_BF16;
    struct sample *sample = attention_sample(list->title, (uint64_t)number, &spec);
    sample->run_twice = number % 8 == 7;
    rig_add_case(list->rig, sample);
}

void set_lengths(struct attention_case *spec, const struct length *lengths, int count) {
    spec->length_count = count;
    for (int i = 0; i < count; i++)
        spec->lengths[i] = lengths[i];
}

struct attention_case in_shape(const struct rig *rig, struct attention_case spec, enum shape shape,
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

const struct attention_case FEATURES[] = {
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
