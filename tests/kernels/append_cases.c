/* kv_append: dtypes, layouts, scales, shared slots and bad ones. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/append_problem.h"
#include "kernels/ops/family.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

struct append_case {
    kiln_dtype source, k_cache, v_cache;
    int tokens, pages, page_size, heads, k_size, v_size;
    enum spacing spacing, cache_spacing;
    kiln_dtype scale, zero;
    int block_heads, block_columns; /* with either, each slot has scales of its own */
    bool wide_slots;
};

static struct tensor place(struct sample *sample, kiln_dtype dtype, int rank, const int64_t *shape,
                           enum spacing spacing, enum role role) {
    struct tensor view = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        view.shape[axis] = shape[axis];
    return place_spaced(sample, view, spacing, role);
}

static void add_side(struct sample *sample, const struct append_case *c, const char *side, kiln_dtype dtype,
                     int size) {
    struct call *call = &sample->calls[0];
    char name[32], block[32];
    set_operand(call, side,
                place(sample, c->source, 3, (int64_t[]){c->tokens, c->heads, size}, c->spacing, ROLE_INPUT));
    snprintf(name, sizeof name, "%s_cache", side);
    set_operand(call, name,
                place(sample, dtype, 4, (int64_t[]){c->pages, c->page_size, c->heads, size}, c->cache_spacing,
                      ROLE_UPDATED));
    const int64_t blocks[] = {c->pages, c->page_size,
                              c->block_heads ? divide_up(c->heads, c->block_heads) : 1,
                              c->block_columns ? divide_up(size, c->block_columns) : 1};
    int rank = c->block_heads || c->block_columns ? 4 : 0;
    snprintf(name, sizeof name, "%s_cache_scale", side);
    if (c->scale)
        set_operand(call, name, place(sample, c->scale, rank, blocks, c->cache_spacing, ROLE_INPUT));
    snprintf(name, sizeof name, "%s_cache_zero", side);
    if (c->zero)
        set_operand(call, name, place(sample, c->zero, rank, blocks, DENSE, ROLE_INPUT));
    snprintf(name, sizeof name, "%s_cache_block", side);
    snprintf(block, sizeof block, "%d,%d", c->block_heads, c->block_columns);
    set_param(call, name, block);
}

static int64_t slot_count(const struct sample *sample) {
    struct tensor cache = sample_operand(sample, "k_cache", sample->image);
    return cache.shape[0] * cache.shape[1];
}

/* Every other scale becomes so small that some values saturate. */
static void shrink_scales(const struct sample *sample, const char *name) {
    struct tensor scale = sample_operand(sample, name, sample->image);
    for (int64_t i = 0; tensor_present(&scale) && i < tensor_elements(&scale); i += 2) {
        int64_t offset = element_offset(&scale, i);
        host_store(&scale, offset, host_value(&scale, offset) / 512);
    }
}

/* Slots are drawn with repeats, and -1 among them. The last token takes the last slot. */
static void edit_inputs(struct sample *sample) {
    static const double SPECIALS[] = {NAN, INFINITY, -INFINITY, 0, -1e-4, 3e-3, 6e4};
    struct tensor slots = sample_operand(sample, "slots", sample->image),
                  v = sample_operand(sample, "v", sample->image);
    uint64_t random = sample->seed;
    for (int64_t i = 0, last = slot_count(sample) - 1; i < slots.shape[0]; i++)
        host_store(&slots, element_offset(&slots, i),
                   (double)(i + 1 == slots.shape[0] ? last : random_between(&random, -1, last)));
    for (int64_t i = 0, count = tensor_elements(&v); i < COUNT(SPECIALS) && 2 * i < count; i++)
        host_store(&v, element_offset(&v, count - 1 - i), SPECIALS[i]);
    shrink_scales(sample, "k_cache_scale");
    shrink_scales(sample, "v_cache_scale");
}

static struct sample *append_sample(const char *title, uint64_t seed, const struct append_case *c) {
    struct sample *sample = sample_create(title, seed);
    set_operand(sample_add_call(sample, "kv_append"), "slots",
                place(sample, c->wide_slots ? KILN_I64 : KILN_I32, 1, (int64_t[]){c->tokens},
                      c->spacing == REPEATED ? DENSE : c->spacing, ROLE_INPUT));
    add_side(sample, c, "k", c->k_cache, c->k_size);
    add_side(sample, c, "v", c->v_cache, c->v_size);
    sample->edit = edit_inputs;
    sample->family = &append_family;
    return sample;
}

static const struct append_case CASES[] = {
    {KILN_BF16, KILN_BF16, KILN_BF16, 1, 3, 16, 8, 128, 128, .spacing = DENSE, DENSE},
    {KILN_F16, KILN_F16, KILN_F16, 70, 5, 7, 1, 512, 64, .wide_slots = true},
    {KILN_F32, KILN_BF16, KILN_F32, 9, 12, 1, 3, 13, 8, .spacing = DENSE},
    {KILN_BF16, KILN_F16, KILN_F32, 9, 2, 4, 3, 16, 1, .spacing = DENSE},
    {KILN_BF16, KILN_E4M3, KILN_E5M2, 20, 4, 4, 2, 64, 40, .scale = KILN_F32},
    {KILN_F16, KILN_E4M3FNUZ, KILN_E5M2FNUZ, 20, 4, 4, 3, 64, 40, .scale = KILN_E8M0, .block_heads = 1, 32},
    {KILN_F16, KILN_E5M2, KILN_E4M3, 5, 2, 4, 2, 24, 24, .spacing = PITCHED},
    {KILN_BF16, KILN_I8, KILN_U8, 20, 4, 4, 3, 24, 16, .scale = KILN_BF16, KILN_I8, 2, 0},
    {KILN_F32, KILN_U8, KILN_E4M3, 11, 4, 4, 3, 21, 16, GAPPED, REVERSED, KILN_F16, KILN_F32,
     .block_columns = 5},
    {KILN_F16, KILN_E4M3FNUZ, KILN_I8, 11, 4, 4, 2, 16, 16, .scale = KILN_F32, KILN_I32, .block_columns = 4},
    {KILN_F16, KILN_F16, KILN_F16, 4200, 60, 16, 1, 8, 0, .spacing = DENSE},
    {KILN_BF16, KILN_BF16, KILN_BF16, 0, 2, 4, 2, 8, 8, .spacing = DENSE},
    {KILN_BF16, KILN_BF16, KILN_BF16, 3, 0, 4, 2, 8, 8, .spacing = DENSE},
    {KILN_BF16, KILN_BF16, KILN_BF16, 3, 4, 0, 2, 8, 8, .spacing = DENSE},
};

/* Enough tiles on a CPU, and enough rounds on a GPU, to stop between. */
static void check_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    bool is_cpu = rig->device->info.reads_host_memory;
    const struct append_case c = {
        KILN_BF16,        KILN_BF16, KILN_BF16,       40 * rig->device->info.units + 90, 8, 16, 4,
        is_cpu ? 512 : 8, 8,         .spacing = DENSE};
    struct sample *sample = append_sample("yield and resume", 1, &c);
    sample_fill(sample);
    struct tensor v = sample_operand(sample, "v", sample->image);
    host_fill_random(&v, &(uint64_t){1}); /* a sequence's outputs must be finite */
    rig->device->worker_limit = 2;
    for (int i = 0; i < rig->contender_count; i++)
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, COUNT(PACINGS), 0);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

/* The slot before the last becomes `detail`. */
static void spoil_a_slot(struct sample *sample) {
    edit_inputs(sample);
    struct tensor slots = sample_operand(sample, "slots", sample->image);
    host_store(&slots, element_offset(&slots, slots.shape[0] - 2), (double)sample->detail);
    snprintf(sample->bad_index, sizeof sample->bad_index,
             "slots[%" PRId64 "] is %" PRId64 " but must be from -1 to %" PRId64, slots.shape[0] - 2,
             sample->detail, slot_count(sample) - 1);
}

static void add_bad_slots(struct rig *rig) {
    static const struct {
        int tokens;
        int64_t slot;
    } BAD[] = {{2, 12}, {300, -2}, {40, (INT64_C(1) << 32) + 1}, {2100, INT32_MAX}, {9, INT32_MIN}};
    for (int i = 0; i < COUNT(BAD); i++) {
        const struct append_case c = {KILN_F16,  KILN_F16,
                                      KILN_E4M3, BAD[i].tokens,
                                      3,         4,
                                      1,         8,
                                      8,         .wide_slots = BAD[i].slot > INT32_MAX};
        struct sample *sample = append_sample("a bad slot", (uint64_t)i, &c);
        sample->edit = spoil_a_slot;
        sample->detail = BAD[i].slot;
        rig_add_case(rig, sample);
    }
}

void check_append_cases(struct rig *rig) {
    for (int i = 0; i < COUNT(CASES); i++)
        rig_add_case(rig, append_sample("dtypes and scales", (uint64_t)i, &CASES[i]));
    for (int i = 0; i < SPACING_COUNT * (rig->options.quick ? 1 : 2); i++) {
        enum spacing spacing = i % SPACING_COUNT, other = (i + 3) % REPEATED;
        const struct append_case c = {KILN_BF16,
                                      KILN_BF16,
                                      KILN_E4M3,
                                      7,
                                      3,
                                      2,
                                      2,
                                      16,
                                      8,
                                      spacing,
                                      .cache_spacing = i < SPACING_COUNT ? PITCHED : other};
        struct append_case mirrored = c;
        mirrored.spacing = c.cache_spacing;
        mirrored.cache_spacing = spacing % REPEATED;
        rig_add_case(rig, append_sample("layouts", (uint64_t)i, &c));
        rig_add_case(rig, append_sample("layouts", (uint64_t)i, &mirrored));
    }
    add_bad_slots(rig);
    check_yields(rig);
}
