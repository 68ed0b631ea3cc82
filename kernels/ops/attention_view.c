#include "kernels/ops/attention_view.h"

enum {
    DTYPES_CACHE_SCALE = DTYPES_PLAIN | DTYPE_BIT(KILN_E8M0),
    DTYPES_CACHE_ZERO = DTYPES_PLAIN | DTYPES_INT8 | DTYPE_BIT(KILN_I32),
};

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

bool cache_check_scales(const struct scaled *cache, struct error *error) {
    if (!tensor_present(cache->scale) && !tensor_present(cache->zero))
        return true;
    if (!dtype_in(cache->values->dtype, DTYPES_BYTE))
        return fail(error, KILN_BAD_DTYPE, "%s is %s, but only fp8, i8 and u8 take %s%s", cache->name,
                    dtype_name(cache->values->dtype), cache->prefix,
                    tensor_present(cache->scale) ? "scale" : "zero");
    return scaled_check(cache, DTYPES_CACHE_SCALE, DTYPES_CACHE_ZERO, error);
}

bool view_has_aligned_rows(const struct attention_view *view, int grain) {
    for (int axis = 0; axis < AXIS_COLUMN; axis++)
        if (view->strides[axis] % grain)
            return false;
    return view->strides[AXIS_COLUMN] == 1 &&
           view->address % (uint64_t)(grain * dtype_size(view->dtype)) == 0;
}
