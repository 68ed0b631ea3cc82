#include "kernels/cpu/attention/variants.h"

#include "kernels/cpu/attention/job.h"

static void *claim(struct plan *plan, int64_t count, size_t size) {
    return memory_at(plan_claim_scratch(plan, (uint64_t)count * size));
}

static void claim_scratch(struct attention_layout *layout, struct plan *plan) {
    const int64_t batch = layout->problem.batch, slots = layout->slot_size ? layout->wave : 0;
    layout->tiles = claim(plan, 1, sizeof *layout->tiles);
    layout->sequences = claim(plan, batch, sizeof *layout->sequences);
    layout->pages = claim(plan, batch * layout->table_width, sizeof *layout->pages);
    layout->blocks = claim(plan, list_count(layout) * (1 + layout->list_capacity), sizeof *layout->blocks);
    layout->slots = claim(plan, slots + 2, (size_t)layout->slot_size);
    layout->arrivals = claim(plan, slots, sizeof *layout->arrivals);
}

static const struct attention_kernels *choose_kernels(const struct variant *variant,
                                                      const struct attention_problem *p, bool may_use_amx) {
#if defined(__x86_64__)
    const struct attention_view *caches[] = {&p->k.values, &p->v.values,
                                             p->rope_size ? &p->k_rope : &p->v.values};
    for (size_t i = 0; i < sizeof caches / sizeof *caches; i++)
        may_use_amx &= caches[i]->dtype == KILN_BF16 && caches[i]->strides[AXIS_COLUMN] == 1;
    if (may_use_amx && host_grants_amx())
        return &attention_kernels_amx;
#else
    (void)p;
    (void)may_use_amx;
#endif
    return variant->detail;
}

static bool plan_launches(const struct variant *variant, struct device *device, const void *problem,
                          const int *knobs, struct plan *plan, struct error *error) {
    struct attention_launch *indices =
        (struct attention_launch *)plan_add_launch(plan, sizeof *indices, error);
    struct attention_launch *tiles =
        indices ? (struct attention_launch *)plan_add_launch(plan, sizeof *tiles, error) : NULL;
    if (!tiles)
        return false;
    tiles->layout = (struct attention_layout){
        .problem = *(const struct attention_problem *)problem,
        .kernels = choose_kernels(variant, problem, variant->knobs[1].name && knobs[1]),
        .threads = device->info.units};
    attention_lay_out(&tiles->layout, knobs[0], &tiles->base);
    claim_scratch(&tiles->layout, plan);
    indices->layout = tiles->layout;
    attention_prepare_indices(indices);
    attention_prepare_tiles(tiles);
    return true;
}

static const struct knob_advice ADVICE[] = {
    {"rows", false, 4, {96, 192, 384, 768}},
    {0},
};

#define FLASH_VARIANT(isa, title, ...)                                                                       \
    {                                                                                                        \
        .name = "flash_" #isa, .family = &attention_family,                                                  \
        .summary = title ": blocks of keys with a running softmax, for prefill, decode and any mix",         \
        .advice = ADVICE, .knobs = {{"rows", 0, 0, WIDE_MAX_ROWS}, {__VA_ARGS__}},                           \
        .detail = &attention_kernels_##isa, .fits = variant_fits_all, .plan = plan_launches                  \
    }

const struct variant CPU_ATTENTION_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = FLASH_VARIANT(generic, "Portable C", 0),
#if defined(__x86_64__)
    [ISA_AVX2] = FLASH_VARIANT(avx2, "AVX2", 0),
    [ISA_AVX512] = FLASH_VARIANT(avx512, "AVX-512, and AMX for bf16", "amx", 1, 0, 1),
#endif
};
