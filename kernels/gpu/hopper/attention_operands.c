/* Describing attention's operands to Hopper's tensor copy engine. */
#include "kernels/gpu/hopper/attention_host.h"
#include "kernels/gpu/hopper/gemm_host.h"
#include "protocol/dtype.h"

enum {
    UNIT_BYTES = 16,
    SMALL_DENSE_KEYS = 16,
};
static const int64_t STRIDE_LIMIT = INT64_C(1) << 39; /* in elements of up to two bytes */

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

bool hopper_has_aligned_rows(const struct attention_view *view) {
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
    return in_range && hopper_has_aligned_rows(view);
}

bool hopper_can_map_attention(const struct attention_problem *problem) {
    return can_map(&problem->q, query_extents(problem, problem->qk_size)) &&
           can_map(&problem->k.values, key_extents(problem, problem->qk_size)) &&
           can_map(&problem->v.values, key_extents(problem, problem->v_size)) &&
           (!problem->rope_size || (can_map(&problem->q_rope, query_extents(problem, problem->rope_size)) &&
                                    can_map(&problem->k_rope, key_extents(problem, problem->rope_size))));
}

/* No box may leave its page or its block. Past a whole tensor's end the copy engine gives zeros. */
static void choose_boxes(int tile_keys, struct hopper_attention_args *args) {
    const struct attention_problem *problem = &args->common.problem;
    args->large_keys = divisor_of(tile_keys);
    args->small_keys = divisor_of(SMALL_DENSE_KEYS);
    if (problem->block_table.dtype) {
        args->large_keys = divisor_of(args->common.schedule.origin_grain);
        args->small_keys = divisor_of(1);
        args->page_size = divisor_of(problem->page_size);
    } else if (problem->block_indices.dtype) {
        args->small_keys = divisor_of(1 << __builtin_ctz(problem->block_size | SMALL_DENSE_KEYS));
        args->tiles_per_block = divisor_of(divide_up(smaller(problem->block_size, problem->keys), tile_keys));
    }
}

/* `second` and `third` are the axes that follow the columns, and a box runs along those two. */
static bool map_view(struct gpu *gpu, const struct attention_view *view, struct extents extents, int second,
                     int third, int box_rows, int box_layers, struct tensor_map *map, struct error *error) {
    const int axes[TENSOR_MAP_RANK] = {AXIS_COLUMN, second, third, AXIS_SEQUENCE};
    struct tensor_map_spec spec = {.address = view->address,
                                   .box_rows = box_rows,
                                   .box_layers = box_layers,
                                   .element_bytes = dtype_size(view->dtype)};
    for (int i = 0; i < TENSOR_MAP_RANK; i++) {
        spec.sizes[i] = extents.sizes[axes[i]];
        if (i)
            spec.byte_strides[i - 1] =
                spec.sizes[i] > 1 ? view->strides[axes[i]] * spec.element_bytes : UNIT_BYTES;
    }
    return gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec), "describing an operand", error);
}

static bool map_queries(struct gpu *gpu, const struct hopper_attention_args *args,
                        const struct attention_view *view, int columns, struct box_maps *maps,
                        struct error *error) {
    struct attention_tiling tiling = args->common.schedule.tilings[LIST_SHORT];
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

bool hopper_map_attention(struct gpu *gpu, int tile_keys, struct hopper_attention_args *args,
                          struct error *error) {
    const struct attention_problem *problem = &args->common.problem;
    choose_boxes(tile_keys, args);
    if (!gpu_enter(gpu, error) || !map_queries(gpu, args, &problem->q, problem->qk_size, &args->q, error) ||
        !map_keys(gpu, args, &problem->k.values, problem->qk_size, &args->k, error))
        return false;
    if (!problem->rope_size)
        return map_keys(gpu, args, &problem->v.values, problem->v_size, &args->v, error);
    return map_queries(gpu, args, &problem->q_rope, problem->rope_size, &args->q_rope, error) &&
           map_keys(gpu, args, &problem->k_rope, problem->rope_size, &args->k_rope, error);
}
