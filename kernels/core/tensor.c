#include "kernels/core/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/dtype.h"

static struct shape_text list_text(const int64_t *values, int count) {
    struct shape_text out = {"["};
    size_t used = 1;
    for (int i = 0; i < count; i++)
        used +=
            (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? ", " : "", values[i]);
    out.text[used] = ']';
    return out;
}

struct shape_text shape_text(const struct tensor *tensor) {
    return list_text(tensor->shape, tensor->rank);
}

struct shape_text strides_text(const struct tensor *tensor) {
    return list_text(tensor->strides, tensor->rank);
}

int64_t tensor_elements(const struct tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(count, tensor->shape[axis], &count))
            count = INT64_MAX; /* a later 0 still empties it */
    return count;
}

bool tensor_check_size(const struct tensor *tensor, struct error *error) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0 || tensor->shape[axis] > TENSOR_MAX_DIM)
            return fail(error, KILN_BAD_SHAPE, "shape %s: each size must be from 0 to %" PRId64,
                        shape_text(tensor).text, TENSOR_MAX_DIM);
    if (tensor_elements(tensor) > TENSOR_MAX_ELEMENTS)
        return fail(error, KILN_BAD_SHAPE, "shape %s has more than the limit of %" PRId64 " elements",
                    shape_text(tensor).text, TENSOR_MAX_ELEMENTS);
    return true;
}

static bool check_whole_blocks(const struct tensor *tensor, struct error *error) {
    const int block = dtype_block_elements(tensor->dtype), last = tensor->rank - 1;
    if (last < 0 || tensor->shape[last] % block != 0)
        return fail(error, KILN_BAD_SHAPE, "%s %s cuts a block: its last size must be a multiple of %d",
                    dtype_name(tensor->dtype), shape_text(tensor).text, block);
    bool whole = tensor->strides[last] == 1 || tensor_elements(tensor) == 0;
    for (int axis = 0; axis < last; axis++)
        whole = whole && tensor->strides[axis] >= 0 && tensor->strides[axis] % block == 0;
    return whole ||
           fail(error, KILN_BAD_SHAPE,
                "%s %s has strides %s: the last must be 1, and the others 0 or positive multiples of %d",
                dtype_name(tensor->dtype), shape_text(tensor).text, strides_text(tensor).text, block);
}

bool tensor_describe(struct tensor *tensor, const kiln_tensor *view, struct error *error) {
    if (!dtype_block_bytes(view->dtype))
        return fail(error, KILN_BAD_DTYPE, "%u is not a dtype", (unsigned)view->dtype);
    if (view->rank > KILN_MAX_RANK)
        return fail(error, KILN_BAD_SHAPE, "rank %" PRIu32 " is over the limit of %d", view->rank,
                    KILN_MAX_RANK);
    *tensor = (struct tensor){.dtype = view->dtype, .rank = (int)view->rank};
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = view->shape[axis];
    if (!tensor_check_size(tensor, error))
        return false;
    bool empty = tensor_elements(tensor) == 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->strides[axis] = empty || tensor->shape[axis] == 1 ? 0 : view->strides[axis];
    return !dtype_in(tensor->dtype, DTYPES_BLOCKED) || check_whole_blocks(tensor, error);
}

bool tensor_extent(const struct tensor *tensor, struct extent *extent) {
    *extent = (struct extent){0};
    if (tensor_elements(tensor) == 0)
        return true;
    int64_t behind = 0, ahead = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(tensor->strides[axis], tensor->shape[axis] - 1, &reach) ||
            reach < behind - TENSOR_MAX_REACH || reach > TENSOR_MAX_REACH - ahead)
            return false;
        if (reach < 0)
            behind -= reach;
        else
            ahead += reach;
    }
    extent->low = -dtype_bytes(tensor->dtype, behind);
    extent->high = dtype_bytes(tensor->dtype, ahead + 1);
    return true;
}

struct tensor tensor_as_bytes(const struct tensor *tensor) {
    struct tensor bytes = *tensor;
    if (!dtype_in(tensor->dtype, DTYPES_BLOCKED))
        return bytes;
    const int last = bytes.rank - 1;
    bytes.dtype = KILN_U8;
    bytes.shape[last] = dtype_bytes(tensor->dtype, tensor->shape[last]);
    for (int axis = 0; axis < last; axis++)
        bytes.strides[axis] = dtype_bytes(tensor->dtype, tensor->strides[axis]);
    return bytes;
}

bool tensor_resolve(struct tensor *tensor, const kiln_tensor *view, uint64_t base, uint64_t size,
                    struct error *error) {
    if (!tensor_describe(tensor, view, error))
        return false;
    uint64_t offset = view->offset, alignment = (uint64_t)dtype_alignment(tensor->dtype);
    if (offset % alignment)
        return fail(error, KILN_MISALIGNED,
                    "offset %" PRIu64 " is not a multiple of %" PRIu64 ", the %s of %s", offset, alignment,
                    dtype_in(tensor->dtype, DTYPES_BLOCKED) ? "alignment" : "size",
                    dtype_name(tensor->dtype));
    tensor->address = base;
    if (tensor_elements(tensor) == 0)
        return true;
    struct extent extent;
    if (!tensor_extent(tensor, &extent))
        return fail(error, KILN_OUT_OF_BOUNDS,
                    "%s %s with strides %s reaches far outside its buffer of %" PRIu64 " bytes",
                    dtype_name(tensor->dtype), shape_text(tensor).text, strides_text(tensor).text, size);
    if (offset > size || (uint64_t)-extent.low > offset || (uint64_t)extent.high > size - offset)
        return fail(error, KILN_OUT_OF_BOUNDS,
                    "%s %s with strides %s needs bytes %" PRId64 " to %" PRId64 " from offset %" PRIu64
                    ", but its buffer has %" PRIu64 " bytes",
                    dtype_name(tensor->dtype), shape_text(tensor).text, strides_text(tensor).text, extent.low,
                    extent.high, offset, size);
    tensor->address = base + offset;
    return true;
}

uint64_t tensor_make_dense(struct tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        if (__builtin_mul_overflow(stride, tensor->shape[axis], &stride))
            stride = 0; /* within the limits, only an empty shape gets here */
    }
    int64_t elements = tensor_elements(tensor);
    return elements > TENSOR_MAX_REACH ? UINT64_MAX : (uint64_t)dtype_bytes(tensor->dtype, elements);
}

bool tensor_broadcasts_to(const struct tensor *tensor, const struct tensor *target) {
    int missing = target->rank - tensor->rank;
    for (int axis = 0; missing >= 0 && axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1 && tensor->shape[axis] != target->shape[axis + missing])
            return false;
    return missing >= 0;
}

int64_t tensor_broadcast_stride(const struct tensor *tensor, int rank, int axis) {
    int own = axis - (rank - tensor->rank);
    return own < 0 || tensor->shape[own] <= 1 ? 0 : tensor->strides[own];
}

struct tensor tensor_like(const struct tensor *tensor, kiln_dtype dtype) {
    struct tensor like = {.dtype = dtype, .rank = tensor->rank};
    for (int axis = 0; axis < like.rank; axis++)
        like.shape[axis] = tensor->shape[axis];
    return like;
}

struct tensor tensor_spread(const struct tensor *tensor, const struct tensor *target) {
    struct tensor view = tensor_like(target, tensor->dtype);
    view.address = tensor->address;
    view.is_weights = tensor->is_weights;
    for (int axis = 0; axis < view.rank; axis++)
        view.strides[axis] = tensor_broadcast_stride(tensor, view.rank, axis);
    return view;
}
