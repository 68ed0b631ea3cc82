/* The Hopper attention variants: their constraints, tensor maps and launch. */
#include <stdio.h>

#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/attention_host.h"
#include "kernels/gpu/portable/attention_args.h"
#include "protocol/dtype.h"

enum {
    KNOB_PREFETCH = KNOB_SPREAD + 1 /* bytes a clock for each block */
};

enum {
    MOST_PREFETCHED_BYTES = 160 << 10 /* for each block */
};
static const float LOG2_E = 1.44269504F;

struct kernel {
    int rows, qk, v, keys, groups, q_stages, k_stages, v_stages, cache_bytes;
};

static bool is_latent(const struct kernel *kernel) {
    return kernel->v_stages == 0;
}

static int shared_bytes(const struct kernel *kernel) {
    int key_panels = ATTENTION_PANELS(kernel->cache_bytes * kernel->qk) * kernel->k_stages +
                     ATTENTION_PANELS(kernel->cache_bytes * kernel->v) * kernel->v_stages;
    int lines =
        ATTENTION_PANELS(2 * kernel->qk) * kernel->q_stages * kernel->rows + key_panels * kernel->keys;
    return ATTENTION_CONTROL_BYTES + lines * HOPPER_LINE_BYTES;
}

static bool is_scaled_by_head(const struct attention_cache *cache) {
    const int64_t *strides = cache->scale.strides;
    return !cache->zero.dtype && cache->scale.dtype != KILN_E8M0 && !strides[AXIS_SEQUENCE] &&
           !strides[AXIS_TOKEN] && !strides[AXIS_COLUMN];
}

static bool caches_fit(const struct kernel *kernel, const struct attention_problem *problem,
                       struct error *why) {
    kiln_dtype dtype = kernel->cache_bytes == 1 ? KILN_E4M3 : problem->q.dtype;
    if (problem->k.values.dtype != dtype || problem->v.values.dtype != dtype)
        return fail(why, KILN_BAD_VARIANT, "it needs k and v in %s", dtype_name(dtype));
    if (kernel->cache_bytes == 1 &&
        (problem->block_indices.dtype || problem->qk_size % 16 || problem->v_size % 16))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs head sizes that are multiples of 16, and takes no block_indices");
    return (is_scaled_by_head(&problem->k) && is_scaled_by_head(&problem->v)) ||
           fail(why, KILN_BAD_VARIANT, "it takes at most a float scale for each head, and no zero");
}

static bool are_keys_the_values(const struct attention_problem *problem) {
    bool same = problem->k.values.address == problem->v.values.address && problem->qk_size == problem->v_size;
    for (int axis = 0; axis < ATTENTION_AXES; axis++)
        same = same && problem->k.values.strides[axis] == problem->v.values.strides[axis];
    return same;
}

static bool sizes_fit(const struct kernel *kernel, const struct attention_problem *problem,
                      struct error *why) {
    if (is_latent(kernel))
        return (are_keys_the_values(problem) && problem->v_size <= kernel->v && problem->rope_size &&
                problem->rope_size <= kernel->qk - kernel->v) ||
               fail(why, KILN_BAD_VARIANT,
                    "it needs one view of at most %d columns as k and v, and a rope part of at most %d",
                    kernel->v, kernel->qk - kernel->v);
    if (problem->rope_size)
        return fail(why, KILN_BAD_VARIANT, "it takes no rope part");
    return (problem->qk_size <= kernel->qk && problem->v_size <= kernel->v) ||
           fail(why, KILN_BAD_VARIANT, "it takes head sizes up to %d, not %d and %d", kernel->v,
                problem->qk_size, problem->v_size);
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    (void)knobs;
    const struct attention_problem *problem = any_problem;
    kiln_dtype dtype = problem->q.dtype;
    if (!caches_fit(variant->detail, problem, why) || !sizes_fit(variant->detail, problem, why))
        return false;
    if (!hopper_can_map_attention(problem))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs q, k and v not empty, in rows on 16-byte boundaries, with positive strides");
    if (!hopper_has_aligned_rows(&problem->out) ||
        (problem->out.dtype != dtype && problem->out.dtype != KILN_F32))
        return fail(why, KILN_BAD_VARIANT, "it needs out in f32 or q's dtype, in rows on 16-byte boundaries");
    if (problem->gate.dtype && (problem->gate.dtype != dtype || !hopper_has_aligned_rows(&problem->gate)))
        return fail(why, KILN_BAD_VARIANT, "it needs gate in q's dtype, in rows on 16-byte boundaries");
    if (problem->mask.dtype && ((problem->mask.dtype != dtype && problem->mask.dtype != KILN_F32) ||
                                (problem->mask.strides[AXIS_COLUMN] != 1 && problem->keys > 1)))
        return fail(why, KILN_BAD_VARIANT, "it needs mask in f32 or q's dtype, contiguous along the keys");
    return true;
}

static void choose_prefetch(const struct kernel *kernel, int bytes_per_clock,
                            struct hopper_attention_args *args) {
    const struct attention_problem *problem = &args->common.problem;
    int key_bytes = problem->kv_heads * kernel->cache_bytes *
                    (problem->qk_size + (is_latent(kernel) ? problem->rope_size : problem->v_size));
    args->prefetch_keys = MOST_PREFETCHED_BYTES / key_bytes;
    args->prefetch_clocks = key_bytes / bytes_per_clock;
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct attention_args *common,
                     const int64_t *most_items, const int *knobs, struct plan *plan, struct error *error) {
    const struct kernel *kernel = variant->detail;
    const struct attention_problem *problem = &common->problem;
    int64_t items = most_items[LIST_SHORT] + most_items[LIST_LONG];
    if (kernel->cache_bytes == 1) {
        if (!flash_add_long_list(gpu, common, most_items[LIST_LONG], plan, error))
            return false;
        items = most_items[LIST_SHORT];
        if (!items)
            return true;
    }
    struct hopper_attention_args args = {.common = *common};
    args.token_multiplier = (int32_t)divide_up(1 << TOKEN_SHIFT, common->schedule.tilings[LIST_SHORT].heads);
    args.adjusts_scores = problem->softcap || problem->mask.dtype || problem->alibi_slopes.dtype ||
                          !(problem->scale > 0x1p-60F && problem->scale < 0x1p60F);
    args.exponent_scale = args.adjusts_scores ? LOG2_E : problem->scale * LOG2_E;
    if (problem->block_table.dtype && most_items[LIST_SHORT] && knobs[KNOB_PREFETCH])
        choose_prefetch(kernel, knobs[KNOB_PREFETCH], &args);

    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, dtype_name(problem->q.dtype));
    struct gpu_geometry geometry = {.threads = (kernel->groups + 1) * HOPPER_GROUP_THREADS,
                                    .cluster = 1,
                                    .shared_bytes = shared_bytes(kernel)};
    int resident;
    if (!hopper_map_attention(gpu, kernel->keys, &args, error) ||
        !code_find(gpu, "hopper_attention", name, &geometry, &resident, error))
        return false;
    args.common.workers = geometry.blocks = (uint32_t)smaller(items, resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_hopper(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    const struct kernel *kernel = variant->detail;
    struct attention_shape shape = {
        {kernel->cache_bytes == 1 ? PREFILL_ROWS_128 : kernel->rows, kernel->rows}, kernel->keys};
    return attention_plan_steps(variant, device, problem, knobs, &shape, add_main, plan, error);
}

static const struct knob_advice ADVICE[] = {ATTENTION_SPLIT_ADVICE, {"prefetch", false, 2, {0, 24}}, {0}};

#define VARIANT(name_, ...)                                                                                  \
    {.name = #name_,                                                                                         \
     .family = &attention_family,                                                                            \
     .summary = "wgmma and TMA: prefill, decode and mixed batches",                                          \
     .advice = ADVICE,                                                                                       \
     .knobs = {ATTENTION_SPLIT_KNOBS, {"prefetch", 12, 0, 64}},                                              \
     .detail = &(const struct kernel){__VA_ARGS__},                                                          \
     .fits = fits,                                                                                           \
     .plan = plan_hopper},

const struct variant HOPPER_ATTENTION_VARIANTS[] = {HOPPER_ATTENTION_KERNELS(VARIANT){0}};
