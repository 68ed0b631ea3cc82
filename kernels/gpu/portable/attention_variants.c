/* The host side of the portable attention kernels. */
#include <stdio.h>
#include <string.h>

#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/attention/steps.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/portable/attention_args.h"
#include "protocol/dtype.h"

enum {
    NVIDIA_WAVE = 32,
    KEY_TILE = 128, /* a multiple of every kernel's step */
};

struct flash_kernels {
    int columns;
    int prefill_rows;
    bool has_decode; /* otherwise the prefill kernel serves both lists */
};

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    (void)knobs;
    const struct flash_kernels *kernels = variant->detail;
    const struct attention_problem *problem = any_problem;
    int widest = (int)larger(problem->qk_size + problem->rope_size, problem->v_size);
    return widest <= kernels->columns ||
           fail(why, KILN_BAD_VARIANT, "it takes heads of up to %d columns, not %d", kernels->columns,
                widest);
}

/* True of an absent view too. */
static bool has_whole_vectors(const struct attention_view *view) {
    if (!view->dtype)
        return true;
    bool whole = view->strides[AXIS_COLUMN] == 1 &&
                 view->address % (uint64_t)(ATTENTION_SIZE_GRAIN * dtype_size(view->dtype)) == 0;
    for (int axis = 0; axis < AXIS_COLUMN; axis++)
        whole = whole && view->strides[axis] % ATTENTION_SIZE_GRAIN == 0;
    return whole;
}

/* A scale on whole scores would reach their rope part too. Values follow suit, as they may be the keys' tile.
 */
static void choose_scaling(struct cache_reading *reading, bool has_rope) {
    const struct attention_view *scale = &reading->cache.scale;
    int width = reading->cache.block_columns;
    bool spans_head = !scale->dtype || !scale->strides[AXIS_COLUMN] || width >= reading->columns;
    bool is_power_of_2 = (width & (width - 1)) == 0;
    reading->scaling = SCALED_BY_ELEMENT;
    if (reading->cache.zero.dtype)
        return;
    bool is_of_head = spans_head && !scale->strides[AXIS_SEQUENCE] && !scale->strides[AXIS_TOKEN];
    if (!scale->dtype || (is_of_head && !has_rope)) {
        reading->scaling = SCALED_BY_HEAD;
    } else if (scale->dtype == KILN_F32 && reading->has_whole_vectors &&
               (spans_head || (is_power_of_2 && width >= ATTENTION_SIZE_GRAIN))) {
        reading->scaling = SCALED_BY_VECTOR;
        reading->block_shift = __builtin_ctz(spans_head ? 1 << 30 : width);
    }
}

/* The main loop takes strides in bytes as uint32_t. */
static bool can_fetch(const struct attention_problem *problem, const struct attention_view *view) {
    int64_t page_stride = problem->block_table.dtype ? view->strides[AXIS_SEQUENCE] : 0;
    return has_whole_vectors(view) && (uint64_t)(page_stride | view->strides[AXIS_TOKEN]) <= INT32_MAX;
}

/* Only the widest kernel fetches k_rope with the keys. */
static struct cache_reading reading_of(const struct attention_problem *problem,
                                       const struct attention_cache *cache, int columns, int rope_columns,
                                       bool is_widest) {
    bool has_bytes = cache->values.dtype != problem->q.dtype, whole = can_fetch(problem, &cache->values);
    bool fetches_rope = is_widest && whole && !has_bytes && can_fetch(problem, &problem->k_rope);
    struct cache_reading reading = {.cache = *cache,
                                    .columns = columns,
                                    .element_size = has_bytes ? 1 : 2,
                                    .has_whole_vectors = whole,
                                    .rope_columns = rope_columns};
    choose_scaling(&reading, problem->rope_size);
    reading.fetch = (struct cache_fetch){
        .half_columns = whole && !has_bytes ? columns + (fetches_rope ? rope_columns : 0) : 0,
        .byte_columns = whole && has_bytes ? columns : 0,
        .rope_from = columns,
        .work = (!whole || (rope_columns && !fetches_rope) ? GATHERS : 0) | (has_bytes ? EXPANDS : 0) |
                (reading.scaling == SCALED_BY_VECTOR ? FETCHES_SCALES : 0)};
    return reading;
}

static bool is_same_view(const struct attention_view *a, const struct attention_view *b) {
    return a->dtype == b->dtype && a->address == b->address &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static bool are_values_keys(const struct attention_problem *problem) {
    const struct attention_cache *k = &problem->k, *v = &problem->v;
    bool is_scaled = k->scale.dtype || k->zero.dtype;
    return problem->v_size <= problem->qk_size && is_same_view(&k->values, &v->values) &&
           is_same_view(&k->scale, &v->scale) && is_same_view(&k->zero, &v->zero) &&
           (!is_scaled || (k->block_heads == v->block_heads && k->block_columns == v->block_columns));
}

static struct flash_args args_of(const struct flash_kernels *kernels, const struct attention_args *common) {
    const struct attention_problem *problem = &common->problem;
    bool is_widest = kernels->columns == ATTENTION_MAX_SIZE;
    return (struct flash_args){
        .common = *common,
        .readings = {reading_of(problem, &problem->k, problem->qk_size, problem->rope_size, is_widest),
                     reading_of(problem, &problem->v, problem->v_size, 0, is_widest)},
        .has_whole_queries = has_whole_vectors(&problem->q) && has_whole_vectors(&problem->q_rope),
        .values_are_keys = are_values_keys(problem),
    };
}

/* Small blocks of a sparse problem would leave a prefill tile nearly empty. */
static bool uses_decode_kernel(const struct flash_kernels *kernels, const struct attention_problem *problem,
                               int list) {
    bool has_small_blocks =
        problem->block_indices.dtype && smaller(problem->block_size, problem->queries) <= DECODE_ROWS;
    return kernels->has_decode && (list == LIST_SHORT || has_small_blocks);
}

static bool add_list(const struct variant *variant, struct gpu *gpu, struct flash_args *args,
                     int64_t most_items, struct plan *plan, struct error *error) {
    bool decodes = uses_decode_kernel(variant->detail, &args->common.problem, args->list);
    int wave = gpu->facts.amd ? gpu->facts.amd->isa->wave_size : NVIDIA_WAVE, resident;
    struct gpu_geometry geometry = {.threads = decodes ? DECODE_WAVES * wave : PREFILL_THREADS, .cluster = 1};
    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, decodes ? "decode" : "prefill");
    if (!code_find(gpu, "attention_flash", name, &geometry, &resident, error))
        return false;
    args->common.workers = geometry.blocks =
        (uint32_t)smaller(most_items, smaller(resident, GPU_MAX_WORKERS));
    return gpu_add_launch(plan, &geometry, args, sizeof *args, error);
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct attention_args *common,
                     const int64_t *most_items, const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    struct flash_args args = args_of(variant->detail, common);
    for (args.list = LIST_LONG; args.list <= LIST_SHORT; args.list++)
        if (most_items[args.list] && !add_list(variant, gpu, &args, most_items[args.list], plan, error))
            return false;
    return true;
}

static bool plan_flash(const struct variant *variant, struct device *device, const void *problem,
                       const int *knobs, struct plan *plan, struct error *error) {
    const struct flash_kernels *kernels = variant->detail;
    struct attention_shape shape = {.key_tile = KEY_TILE};
    for (int list = LIST_LONG; list <= LIST_SHORT; list++)
        shape.tile_rows[list] =
            uses_decode_kernel(kernels, problem, list) ? DECODE_ROWS : kernels->prefill_rows;
    return attention_plan_steps(variant, device, problem, knobs, &shape, add_main, plan, error);
}

static const struct knob_advice ADVICE[] = {ATTENTION_SPLIT_ADVICE, {0}};

#define FLASH(columns, has_decode)                                                                           \
    {                                                                                                        \
        .name = "flash_" #columns, .family = &attention_family,                                              \
        .summary = "matrix cores, any problem with heads of up to " #columns, .advice = ADVICE,              \
        .knobs = {ATTENTION_SPLIT_KNOBS},                                                                    \
        .detail = &(const struct flash_kernels){columns, PREFILL_ROWS_##columns, has_decode}, .fits = fits,  \
        .plan = plan_flash                                                                                   \
    }

const struct variant PORTABLE_ATTENTION_VARIANTS[] = {
    FLASH(64, true), FLASH(128, true), FLASH(256, true), FLASH(576, false), {0},
};

static const struct variant FLASH_128 = FLASH(128, true);

bool flash_add_long_list(struct gpu *gpu, const struct attention_args *common, int64_t most_items,
                         struct plan *plan, struct error *error) {

    struct flash_args args = args_of(FLASH_128.detail, common);
    args.list = LIST_LONG;
    return !most_items || add_list(&FLASH_128, gpu, &args, most_items, plan, error);
}
