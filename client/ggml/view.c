#include "client/ggml/view.h"

#include <string.h>

kiln_dtype node_dtype(const struct gg_tensor *node) {
    static const kiln_dtype DTYPES[] = {
        [GG_F32] = KILN_F32,   [GG_F16] = KILN_F16,   [GG_BF16] = KILN_BF16, [GG_I32] = KILN_I32,
        [GG_I64] = KILN_I64,   [GG_Q8_0] = KILN_Q8_0, [GG_Q4_0] = KILN_Q4_0, [GG_Q5_0] = KILN_Q5_0,
        [GG_Q4_K] = KILN_Q4_K, [GG_Q5_K] = KILN_Q5_K, [GG_Q6_K] = KILN_Q6_K, [GG_MXFP4] = KILN_MXFP4};
    return (size_t)node->type < sizeof DTYPES / sizeof *DTYPES ? DTYPES[node->type] : KILN_DTYPE_NONE;
}

int64_t node_elements(const struct gg_tensor *node) {
    return node->ne[0] * node->ne[1] * node->ne[2] * node->ne[3];
}

bool node_same_shape(const struct gg_tensor *one, const struct gg_tensor *other) {
    return memcmp(one->ne, other->ne, sizeof one->ne) == 0;
}

float node_real(const struct gg_tensor *node, int param) {
    float value;
    memcpy(&value, &node->op_params[param], sizeof value);
    return value;
}

bool node_layout(const struct gg_tensor *node, kiln_tensor *view) {
    *view = (kiln_tensor){.dtype = node_dtype(node), .rank = GG_AXES};
    if (!view->dtype)
        return false;
    int64_t elements = dtype_block_elements(view->dtype), bytes = dtype_block_bytes(view->dtype);
    bool whole = node->view_offs % (size_t)bytes == 0 && node->ne[0] % elements == 0;
    for (int axis = 0; axis < GG_AXES; axis++) {
        int64_t stride = (int64_t)node->nb[axis];
        view->shape[GG_AXES - 1 - axis] = node->ne[axis];
        view->strides[GG_AXES - 1 - axis] = stride / bytes * (axis ? elements : 1);
        whole &= node->ne[axis] == 1 || stride % bytes == 0;
    }
    return whole && (elements == 1 || view->strides[GG_AXES - 1] == 1);
}

int64_t bytes_of(kiln_dtype dtype, int64_t count) {
    return dtype_bytes(dtype, count);
}

int64_t view_elements(const kiln_tensor *view) {
    int64_t count = 1;
    for (uint32_t axis = 0; axis < view->rank; axis++)
        count *= view->shape[axis];
    return count;
}

int64_t view_span(const kiln_tensor *view) {
    int64_t count = 1;
    for (uint32_t axis = 0; axis < view->rank; axis++)
        count += (view->shape[axis] - 1) * view->strides[axis];
    return view_elements(view) ? bytes_of(view->dtype, count) : 0;
}

bool view_is_dense(const kiln_tensor *view) {
    int64_t count = 1;
    for (uint32_t axis = view->rank; axis-- > 0; count *= view->shape[axis])
        if (view->shape[axis] != 1 && view->strides[axis] != count)
            return false;
    return true;
}

kiln_tensor view_reshape(kiln_tensor view, uint32_t rank, const int64_t *shape) {
    int64_t count = 1;
    view.rank = rank;
    for (uint32_t axis = rank; axis-- > 0; count *= shape[axis]) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = count;
    }
    return view;
}

kiln_tensor view_slice(kiln_tensor view, uint32_t axis, int64_t first, int64_t count) {
    view.offset += (uint64_t)bytes_of(view.dtype, first * view.strides[axis]);
    view.shape[axis] = count;
    return view;
}

kiln_tensor view_at(kiln_tensor view, uint32_t axis, int64_t index) {
    view = view_slice(view, axis, index, 1);
    for (view.rank--; axis < view.rank; axis++) {
        view.shape[axis] = view.shape[axis + 1];
        view.strides[axis] = view.strides[axis + 1];
    }
    return view;
}

kiln_tensor view_last(kiln_tensor view, uint32_t rank) {
    while (view.rank > rank)
        view = view_at(view, 0, 0);
    return view;
}

kiln_tensor view_swap(kiln_tensor view, uint32_t one, uint32_t other) {
    kiln_tensor swapped = view;
    swapped.shape[one] = view.shape[other];
    swapped.shape[other] = view.shape[one];
    swapped.strides[one] = view.strides[other];
    swapped.strides[other] = view.strides[one];
    return swapped;
}

kiln_tensor view_repeat(kiln_tensor view, uint32_t axis, int64_t size) {
    for (uint32_t later = view.rank++; later > axis; later--) {
        view.shape[later] = view.shape[later - 1];
        view.strides[later] = view.strides[later - 1];
    }
    view.shape[axis] = size;
    view.strides[axis] = 0;
    return view;
}

kiln_tensor view_split(kiln_tensor view, uint32_t axis, int64_t inner) {
    view = view_repeat(view, axis, view.shape[axis] / inner);
    view.shape[axis + 1] = inner;
    view.strides[axis] = view.strides[axis + 1] * inner;
    return view;
}

kiln_tensor view_in_tiles(kiln_tensor view, const kiln_tensor *tile) {
    return view_split(view_split(view, 1, tile->shape[1]), 0, tile->shape[0]);
}
