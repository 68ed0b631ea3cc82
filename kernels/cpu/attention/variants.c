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

static bool fits_any(const struct variant *variant, const void *problem, const int *knobs,
                     struct error *why) {
    (void)variant;
    (void)problem;
    (void)knobs;
    (void)why;
    return true;
}

static bool plan_launches(const struct variant *variant, struct device *device, const void *problem,
                          const int *knobs, struct plan *plan, struct error *error) {
    struct attention_launch *indices =
        (struct attention_launch *)plan_add_launch(plan, sizeof *indices, error);
    struct attention_launch *tiles =
        indices ? (struct attention_launch *)plan_add_launch(plan, sizeof *tiles, error) : NULL;
    if (!tiles)
        return false;
    tiles->layout = (struct attention_layout){.problem = *(const struct attention_problem *)problem,
                                              .kernels = variant->detail,
                                              .threads = device->info.units};
    attention_lay_out(&tiles->layout, knobs[0], &tiles->base);
    claim_scratch(&tiles->layout, plan);
    indices->layout = tiles->layout;
    attention_prepare_indices(indices);
    attention_prepare_tiles(tiles);
    return true;
}

#define FLASH_VARIANT(isa, title)                                                                            \
    {                                                                                                        \
        .name = "flash_" #isa, .family = &attention_family,                                                  \
        .summary = title ": blocks of keys with a running softmax, for prefill, decode and any mix",         \
        .knobs = {{"rows", 0, 0, WIDE_MAX_ROWS}}, .detail = &attention_kernels_##isa, .fits = fits_any,      \
        .plan = plan_launches                                                                                \
    }

const struct variant CPU_ATTENTION_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = FLASH_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = FLASH_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = FLASH_VARIANT(avx512, "AVX-512"),
#endif
};
