/* The Hopper attention variants: their constraints, tensor maps and launch. */
#include <stdio.h>

#include "kernels/gpu/attention/steps.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/attention_args.h"
#include "kernels/gpu/hopper/gemm_host.h"
#include "protocol/dtype.h"

enum {
    KNOB_PREFETCH = KNOB_SPREAD + 1 /* bytes a clock for each block */
};

enum {
    MOST_PREFETCHED_BYTES = 160 << 10, /* for each block */
    ELEMENT_BYTES = 2,
    UNIT_BYTES = 16,
    SMALL_DENSE_KEYS = 16,
};
static const int64_t STRIDE_LIMIT = (INT64_C(1) << 40) / ELEMENT_BYTES;
static const float LOG2_E = 1.44269504F;

struct kernel {
    int rows, qk, v, keys, groups, shared_bytes;
    bool is_latent;
};

/* How far each axis of a view runs. */
struct extents {
    int64_t sizes[ATTENTION_AXES];
};

static struct extents query_extents(const struct attention_problem *problem, int columns) {
    return (struct extents){
        {problem->q_offsets.dtype ? 1 : problem->batch, problem->queries, problem->heads, columns}};
}

static struct extents key_extents(const struct attention_problem *problem, int columns) {
    return problem->block_table.dtype
               ? (struct extents){{problem->pages, problem->page_size, problem->kv_heads, columns}}
               : (struct extents){{problem->batch, problem->keys, problem->kv_heads, columns}};
}

static bool has_aligned_rows(const struct attention_view *view) {
    bool aligned = view->address % UNIT_BYTES == 0 && view->strides[AXIS_COLUMN] == 1;
    for (int axis = 0; axis < AXIS_COLUMN; axis++)
        aligned = aligned && view->strides[axis] % (UNIT_BYTES / dtype_size(view->dtype)) == 0;
    return aligned;
}

static bool can_map(const struct attention_view *view, struct extents extents) {
    bool in_range = true;
    for (int axis = 0; axis < ATTENTION_AXES; axis++)
        in_range =
            in_range && (extents.sizes[axis] == 1 || (extents.sizes[axis] > 1 && view->strides[axis] > 0 &&
                                                      view->strides[axis] < STRIDE_LIMIT));
    return in_range && has_aligned_rows(view);
}

static bool are_keys_the_values(const struct attention_problem *problem) {
    bool same = problem->k.values.address == problem->v.values.address && problem->qk_size == problem->v_size;
    for (int axis = 0; axis < ATTENTION_AXES; axis++)
        same = same && problem->k.values.strides[axis] == problem->v.values.strides[axis];
    return same;
}

static bool sizes_fit(const struct kernel *kernel, const struct attention_problem *problem,
                      struct error *why) {
    if (kernel->is_latent)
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
    if (problem->k.values.dtype != dtype || problem->v.values.dtype != dtype)
        return fail(why, KILN_BAD_VARIANT, "it takes no 8-bit cache");
    if (!sizes_fit(variant->detail, problem, why))
        return false;
    if (!can_map(&problem->q, query_extents(problem, problem->qk_size)) ||
        !can_map(&problem->k.values, key_extents(problem, problem->qk_size)) ||
        !can_map(&problem->v.values, key_extents(problem, problem->v_size)) ||
        (problem->rope_size && !(can_map(&problem->q_rope, query_extents(problem, problem->rope_size)) &&
                                 can_map(&problem->k_rope, key_extents(problem, problem->rope_size)))))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs q, k and v not empty, in rows on 16-byte boundaries, with positive strides");
    if (!has_aligned_rows(&problem->out) || (problem->out.dtype != dtype && problem->out.dtype != KILN_F32))
        return fail(why, KILN_BAD_VARIANT, "it needs out in f32 or q's dtype, in rows on 16-byte boundaries");
    if (problem->gate.dtype && (problem->gate.dtype != dtype || !has_aligned_rows(&problem->gate)))
        return fail(why, KILN_BAD_VARIANT, "it needs gate in q's dtype, in rows on 16-byte boundaries");
    if (problem->mask.dtype && ((problem->mask.dtype != dtype && problem->mask.dtype != KILN_F32) ||
                                (problem->mask.strides[AXIS_COLUMN] != 1 && problem->keys > 1)))
        return fail(why, KILN_BAD_VARIANT, "it needs mask in f32 or q's dtype, contiguous along the keys");
    return true;
}

/* `second` and `third` are the axes that follow the columns, and a box runs along those two. */
static bool map_view(struct gpu *gpu, const struct attention_view *view, struct extents extents, int second,
                     int third, int box_rows, int box_layers, struct tensor_map *map, struct error *error) {
    const int axes[TENSOR_MAP_RANK] = {AXIS_COLUMN, second, third, AXIS_SEQUENCE};
    struct tensor_map_spec spec = {.address = view->address, .box_rows = box_rows, .box_layers = box_layers};
    for (int i = 0; i < TENSOR_MAP_RANK; i++) {
        spec.sizes[i] = extents.sizes[axes[i]];
        if (i)
            spec.byte_strides[i - 1] =
                spec.sizes[i] > 1 ? view->strides[axes[i]] * ELEMENT_BYTES : UNIT_BYTES;
    }
    return gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec), "describing an operand", error);
}

static bool map_queries(struct gpu *gpu, const struct hopper_attention_args *args,
                        const struct attention_view *view, int columns, struct box_maps *maps,
                        struct error *error) {
    struct attention_tiling tiling = args->common.schedule.tilings[LIST_LONG];
    struct extents extents = query_extents(&args->common.problem, columns);
    return map_view(gpu, view, extents, AXIS_HEAD, AXIS_TOKEN, tiling.heads, tiling.tokens, &maps->large,
                    error) &&
           map_view(gpu, view, extents, AXIS_HEAD, AXIS_TOKEN, tiling.heads, 1, &maps->small, error);
}

static bool map_keys(struct gpu *gpu, const struct hopper_attention_args *args,
                     const struct attention_view *view, int columns, struct box_maps *maps,
                     struct error *error) {
    struct extents extents = key_extents(&args->common.problem, columns);
    return map_view(gpu, view, extents, AXIS_TOKEN, AXIS_HEAD, (int)args->large_keys.value, 1, &maps->large,
                    error) &&
           map_view(gpu, view, extents, AXIS_TOKEN, AXIS_HEAD, (int)args->small_keys.value, 1, &maps->small,
                    error);
}

static bool map_operands(struct gpu *gpu, struct hopper_attention_args *args, struct error *error) {
    const struct attention_problem *problem = &args->common.problem;
    if (!gpu_enter(gpu, error) || !map_queries(gpu, args, &problem->q, problem->qk_size, &args->q, error) ||
        !map_keys(gpu, args, &problem->k.values, problem->qk_size, &args->k, error))
        return false;
    if (!problem->rope_size)
        return map_keys(gpu, args, &problem->v.values, problem->v_size, &args->v, error);
    return map_queries(gpu, args, &problem->q_rope, problem->rope_size, &args->q_rope, error) &&
           map_keys(gpu, args, &problem->k_rope, problem->rope_size, &args->k_rope, error);
}

/* No box may leave its page or its block. Past a whole tensor's end the copy engine gives zeros. */
static void choose_boxes(const struct kernel *kernel, struct hopper_attention_args *args) {
    const struct attention_problem *problem = &args->common.problem;
    args->large_keys = divisor_of(kernel->keys);
    args->small_keys = divisor_of(SMALL_DENSE_KEYS);
    if (problem->block_table.dtype) {
        args->large_keys = divisor_of(args->common.schedule.origin_grain);
        args->small_keys = divisor_of(1);
        args->page_size = divisor_of(problem->page_size);
    } else if (problem->block_indices.dtype) {
        args->small_keys = divisor_of(1 << __builtin_ctz(problem->block_size | SMALL_DENSE_KEYS));
        args->tiles_per_block =
            divisor_of(divide_up(smaller(problem->block_size, problem->keys), kernel->keys));
    }
}

static void choose_prefetch(const struct kernel *kernel, int bytes_per_clock,
                            struct hopper_attention_args *args) {
    const struct attention_problem *problem = &args->common.problem;
    int key_bytes = problem->kv_heads * ELEMENT_BYTES *
                    (problem->qk_size + (kernel->is_latent ? problem->rope_size : problem->v_size));
    args->prefetch_keys = MOST_PREFETCHED_BYTES / key_bytes;
    args->prefetch_clocks = key_bytes / bytes_per_clock;
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct attention_args *common,
                     const int64_t *most_items, const int *knobs, struct plan *plan, struct error *error) {
    const struct kernel *kernel = variant->detail;
    const struct attention_problem *problem = &common->problem;
    struct hopper_attention_args args = {.common = *common};
    args.token_multiplier = (int32_t)divide_up(1 << TOKEN_SHIFT, common->schedule.tilings[LIST_LONG].heads);
    args.adjusts_scores = problem->softcap || problem->mask.dtype || problem->alibi_slopes.dtype ||
                          !(problem->scale > 0x1p-60F && problem->scale < 0x1p60F);
    args.exponent_scale = args.adjusts_scores ? LOG2_E : problem->scale * LOG2_E;
    if (problem->block_table.dtype && most_items[LIST_SHORT] && knobs[KNOB_PREFETCH])
        choose_prefetch(kernel, knobs[KNOB_PREFETCH], &args);
    choose_boxes(kernel, &args);

    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, dtype_name(problem->q.dtype));
    struct gpu_geometry geometry = {.threads = (kernel->groups + 1) * HOPPER_GROUP_THREADS,
                                    .cluster = 1,
                                    .shared_bytes = kernel->shared_bytes};
    int resident;
    if (!map_operands(gpu, &args, error) ||
        !code_find(gpu, "hopper_attention", name, &geometry, &resident, error))
        return false;
    args.common.workers = geometry.blocks =
        (uint32_t)smaller(most_items[LIST_LONG] + most_items[LIST_SHORT], resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_hopper(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    const struct kernel *kernel = variant->detail;
    struct attention_shape shape = {{kernel->rows, kernel->rows}, kernel->keys};
    return attention_plan_steps(variant, device, problem, knobs, &shape, add_main, plan, error);
}

#define VARIANT(name_, rows, qk, v, keys, groups, q_stages, k_stages, v_stages)                              \
    {.name = #name_,                                                                                         \
     .family = &attention_family,                                                                            \
     .summary = "wgmma and TMA: prefill, decode and mixed batches",                                          \
     .knobs = {ATTENTION_SPLIT_KNOBS, {"prefetch", 12, 0, 64}},                                              \
     .detail =                                                                                               \
         &(const struct kernel){rows, qk, v, keys, groups,                                                   \
                                ATTENTION_SHARED_BYTES(rows, qk, v, keys, q_stages, k_stages, v_stages),     \
                                (v_stages) == 0},                                                            \
     .fits = fits,                                                                                           \
     .plan = plan_hopper},

const struct variant HOPPER_ATTENTION_VARIANTS[] = {HOPPER_ATTENTION_KERNELS(VARIANT){0}};
