/* One bad index must be named, with its bounds, and leave the outputs as they were. */
#include <stdio.h>

#include "tests/kernels/attention_list.h"
#include "tests/kernels/suite.h"

/* Each paged one has 10 pages, and 4 entries in a row of its table. */
static const struct attention_case DECODES = {
    0, 0, 2, 1, {{1, 20}, {1, 50}, {1, 3}}, 3, .page = 16, .causal = true};
static const struct attention_case MIXTURE = {
    0, 0, 2, 1, {{1, 20}, {30, 50}, {2, 3}}, 3, .page = 16, .causal = true};
static const struct attention_case WINDOW = {0, 0,          2,           1, {{1, 20}, {4, 50}, {1, 48}},
                                             3, .page = 16, .window = 16};
static const struct attention_case LATENT = {0, 0,          1,           1, {{1, 20}, {1, 50}, {1, 3}},
                                             3, .page = 16, .latent = 64};
static const struct attention_case SPARSE = {
    0, 0, 2, 1, {{70, 130}}, .batch = 2, .block = 64, .list = 3, .causal = true};

static const struct bad_index {
    const struct attention_case *spec;
    const char *operand;
    int element; /* in row-major order */
    int64_t value;
    const char *report;
} BAD[] = {
    {&DECODES, "block_table", 7, 10, "block_table[1, 3] is 10 but must be from 0 to 9"},
    {&MIXTURE, "block_table", 4, -1, "block_table[1, 0] is -1 but must be from 0 to 9"},
    {&DECODES, "block_table", 8, 0x100000001, "block_table[2, 0] is 4294967297 but must be from 0 to 9"},
    {&MIXTURE, "block_table", 1, INT32_MAX, "block_table[0, 1] is 2147483647 but must be from 0 to 9"},
    /* Of this page, only the last key is in a window. */
    {&WINDOW, "block_table", 5, 9, "block_table[1, 1] is 9 but must be from 0 to 8"},
    {&LATENT, "block_table", 6, 10, "block_table[1, 2] is 10 but must be from 0 to 9"},
    {&DECODES, "kv_lens", 1, 65, "kv_lens[1] is 65 but must be from 0 to 64"},
    {&MIXTURE, "kv_lens", 0, -1, "kv_lens[0] is -1 but must be from 0 to 64"},
    {&MIXTURE, "kv_lens", 2, 0x100000003, "kv_lens[2] is 4294967299 but must be from 0 to 64"},
    {&LATENT, "kv_lens", 1, INT32_MIN, "kv_lens[1] is -2147483648 but must be from 0 to 64"},
    {&DECODES, "q_offsets", 0, 1, "q_offsets[0] is 1 but must be 0"},
    {&MIXTURE, "q_offsets", 2, 0, "q_offsets[2] is 0 but must be from 1 to 33"},
    {&MIXTURE, "q_offsets", 3, 32, "q_offsets[3] is 32 but must be 33"},
    {&DECODES, "q_offsets", 3, 4, "q_offsets[3] is 4 but must be 3"},
    {&MIXTURE, "q_offsets", 1, -5, "q_offsets[1] is -5 but must be from 0 to 33"},
    {&MIXTURE, "q_offsets", 2, 0x10000001f, "q_offsets[2] is 4294967327 but must be from 1 to 33"},
    {&SPARSE, "block_indices", 16, 3, "block_indices[1, 0, 1, 1] is 3 but must be from -1 to 2"},
    {&SPARSE, "block_indices", 8, -2, "block_indices[0, 1, 0, 2] is -2 but must be from -1 to 2"},
    {&SPARSE, "block_indices", 0, 0x100000000,
     "block_indices[0, 0, 0, 0] is 4294967296 but must be from -1 to 2"},
};

static void spoil(struct sample *sample) {
    const struct bad_index *bad = &BAD[sample->detail];
    attention_edit(sample);
    struct tensor indices = sample_operand(sample, bad->operand, sample->image);
    host_store(&indices, element_offset(&indices, bad->element), (double)bad->value);
}

static void check_bad_index(struct rig *rig, int number, int size) {
    const struct bad_index *bad = &BAD[number];
    struct attention_case spec = *bad->spec;
    spec.dtype = number % 2 ? KILN_F16 : KILN_BF16;
    spec.size = size;
    spec.lse = true;
    spec.wide_indices = bad->value > INT32_MAX;
    struct sample *sample = attention_sample("a bad index", (uint64_t)number, &spec);
    sample->edit = spoil;
    sample->detail = number;
    snprintf(sample->bad_index, sizeof sample->bad_index, "%s", bad->report);
    sample_fill(sample);
    rig_check_case(rig, sample);
    sample_destroy(sample);
}

void check_attention_indices(struct rig *rig) {
    for (int size = 0; size < (effort_of(rig) == EFFORT_HARDWARE ? COUNT(TUNED_SIZES) : 1); size++)
        for (int i = 0; i < COUNT(BAD); i += rig->options.quick ? 2 : 1)
            check_bad_index(rig, i, TUNED_SIZES[size]);
}
