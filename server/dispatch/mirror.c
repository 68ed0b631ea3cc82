#include "server/dispatch/mirror.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"

struct mirrored_view mirror_describe(const struct tensor *tensor, uint64_t offset, bool written) {
    struct mirrored_view view = {
        .tensor = {.address = tensor->address, .dtype = tensor->dtype}, .offset = offset, .written = written};
    struct tensor *sorted = &view.tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis], stride = llabs(tensor->strides[axis]);
        if (size == 1 || stride == 0)
            continue;
        if (tensor->strides[axis] < 0)
            view.start -= stride * (size - 1);
        int at = sorted->rank++;
        for (; at > 0 && sorted->strides[at - 1] < stride; at--) {
            sorted->shape[at] = sorted->shape[at - 1];
            sorted->strides[at] = sorted->strides[at - 1];
        }
        sorted->shape[at] = size;
        sorted->strides[at] = stride;
    }
    if (sorted->rank == 0)
        sorted->shape[sorted->rank++] = sorted->strides[0] = 1;
    return view;
}

/* Elements are counted from the view's address. The piece holds those from `low` up to `high`. */
struct walk {
    const struct mirrored_view *view;
    int64_t low, high;
    int64_t reach_below[KILN_MAX_RANK];
    char *pinned;
};

static void copy_row(const struct walk *walk, int64_t first, int64_t step, int64_t count) {
    char *host = (char *)(uintptr_t)walk->view->tensor.address;
    bool down = walk->view->written;
    char *to = down ? host : walk->pinned;
    const char *from = down ? walk->pinned : host;
    int64_t to_first = down ? first : first - walk->low, from_first = down ? first - walk->low : first;
    int64_t size = dtype_size(walk->view->tensor.dtype), run = size && step == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += run) {
        int64_t target = to_first + i * step, source = from_first + i * step;
        if (size)
            memcpy(to + target * size, from + source * size, (size_t)(run * size));
        else
            packed_set(to, target, packed_get(from, source));
    }
}

/* Recurses once for each axis. */
static void walk_axis(const struct walk *walk, int axis, int64_t at) {
    const struct tensor *tensor = &walk->view->tensor;
    int64_t stride = tensor->strides[axis];
    int64_t first = divide_up(larger(walk->low - at - walk->reach_below[axis], 0), stride);
    int64_t end = smaller(divide_up(larger(walk->high - at, 0), stride), tensor->shape[axis]);
    if (axis == tensor->rank - 1) {
        copy_row(walk, at + first * stride, stride, end - first);
        return;
    }
    for (int64_t i = first; i < end; i++)
        walk_axis(walk, axis + 1, at + i * stride);
}

void mirror_copy(const struct mirrored_view *view, struct piece piece, char *pinned) {
    const struct tensor *tensor = &view->tensor;
    int64_t bits = dtype_bits(tensor->dtype), begin = (int64_t)piece.offset - (int64_t)view->offset;
    struct walk walk = {view, begin * 8 / bits, (begin + (int64_t)piece.size) * 8 / bits, .pinned = pinned};
    for (int axis = tensor->rank - 1; axis > 0; axis--)
        walk.reach_below[axis - 1] =
            walk.reach_below[axis] + tensor->strides[axis] * (tensor->shape[axis] - 1);
    walk_axis(&walk, 0, view->start);
}
