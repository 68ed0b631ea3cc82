#include "kernels/ops/walk.h"

#include <stdlib.h>

#include "protocol/dtype.h"

struct axis {
    int64_t size;
    int64_t strides[WALK_VIEWS];
};

/* Innermost first, without those of one element that need not be kept. */
static int list_axes(const struct tensor *tensors, int kept, struct axis *axes) {
    const struct tensor *out = &tensors[WALK_OUT];
    int count = 0;
    for (int index = out->rank - 1; index >= 0; index--) {
        if (out->shape[index] == 1 && count >= kept)
            continue;
        struct axis axis = {.size = out->shape[index]};
        for (int view = 0; view < WALK_VIEWS; view++)
            if (tensor_present(&tensors[view]))
                axis.strides[view] = tensor_broadcast_stride(&tensors[view], out->rank, index) *
                                     dtype_size(tensors[view].dtype);
        int place = count++;
        for (; !kept && place && llabs(axes[place - 1].strides[WALK_OUT]) > llabs(axis.strides[WALK_OUT]);
             place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    return count;
}

static bool continues_into(const struct walk *walk, const struct axis *outer) {
    int last = walk->rank - 1;
    for (int view = 0; view < WALK_VIEWS; view++)
        if (outer->strides[view] != (__int128)walk->views[view].strides[last] * walk->shape[last])
            return false;
    return walk->shape[last] * outer->size <= TENSOR_MAX_DIM;
}

struct walk walk_of(const struct tensor tensors[WALK_VIEWS], int kept) {
    struct walk walk = {.elements = tensor_elements(&tensors[WALK_OUT])};
    for (int view = 0; view < WALK_VIEWS; view++)
        if (tensor_present(&tensors[view]))
            walk.views[view] = (struct walk_view){.address = tensors[view].address,
                                                  .dtype = tensors[view].dtype,
                                                  .size = dtype_size(tensors[view].dtype)};
    for (int axis = 0; axis < KILN_MAX_RANK; axis++)
        walk.shape[axis] = 1;
    struct axis axes[KILN_MAX_RANK];
    for (int i = 0, count = list_axes(tensors, kept, axes); i < count; i++) {
        if (walk.rank <= kept || !continues_into(&walk, &axes[i])) {
            for (int view = 0; view < WALK_VIEWS; view++)
                walk.views[view].strides[walk.rank] = axes[i].strides[view];
            walk.rank++;
        }
        walk.shape[walk.rank - 1] *= (int32_t)axes[i].size;
    }
    walk.rank += walk.rank == 0;
    return walk;
}

bool walk_is_aligned(const struct walk *walk, int view, int bytes) {
    const struct walk_view *own = &walk->views[view];
    uint64_t bits = own->address;
    for (int axis = 1; axis < walk->rank; axis++)
        bits |= (uint64_t)own->strides[axis];
    return own->size && own->strides[0] == own->size && bits % (uint64_t)bytes == 0;
}

bool broadcasts_by_rows(const struct tensor *input, bool has_rows, const struct tensor *out) {
    if (!tensor_present(input))
        return true;
    return has_rows ? input->rank == out->rank : input->rank < out->rank || input->shape[0] == 1;
}
