#include "kernels/ops/attention_view.h"

const axis_order TOKENS = {4, 3, 2, 1};

struct attention_view view_of(const struct tensor *tensor, const axis_order order) {
    struct attention_view view = {tensor->address, .dtype = tensor->dtype, .is_weights = tensor->is_weights};
    if (!tensor_present(tensor) || tensor_elements(tensor) == 0)
        return view;
    for (int axis = 0; axis < ATTENTION_AXES; axis++)
        view.strides[axis] = order[axis] ? tensor_broadcast_stride(tensor, order[axis], 0) : 0;
    return view;
}

struct attention_cache cache_of(const struct scaled *cache) {
    return (struct attention_cache){
        .values = view_of(cache->values, TOKENS),
        .scale = view_of(cache->scale, TOKENS),
        .zero = view_of(cache->zero, TOKENS),
        .block_heads = (int32_t)scaled_block_rows(cache),
        .block_columns = (int32_t)scaled_block_columns(cache),
    };
}

bool view_has_aligned_rows(const struct attention_view *view, int grain) {
    for (int axis = 0; axis < AXIS_COLUMN; axis++)
        if (view->strides[axis] % grain)
            return false;
    return view->strides[AXIS_COLUMN] == 1 &&
           view->address % (uint64_t)(grain * dtype_size(view->dtype)) == 0;
}
