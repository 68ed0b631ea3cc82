/* From tensors to a convert_problem with as few axes as the strides allow. */
#include "kernels/ops/convert.h"

enum {
    PLAIN,
    CODES,
    SCALE,
    ZERO,
    VIEW_COUNT
};

struct axis {
    int64_t size, block;
    int64_t strides[VIEW_COUNT];
};

static struct axis axis_from_end(const struct tensor *const *tensors, int back, int64_t block) {
    struct axis axis = {size_from_end(tensors[PLAIN], back), block, {0}};
    for (int i = 0; i < VIEW_COUNT; i++)
        axis.strides[i] = tensor_present(tensors[i]) ? tensor_broadcast_stride(tensors[i], back, 0) : 0;
    return axis;
}

/* Makes `outer` part of `inner`, if every view walks on from one to the other and no block would straddle. */
static bool absorb(struct axis *inner, const struct axis *outer) {
    if (inner->size % inner->block != 0 || inner->size * outer->size > TENSOR_MAX_DIM)
        return false;
    struct axis merged = *inner;
    for (int i = 0; i < VIEW_COUNT; i++) {
        int64_t steps = i < SCALE ? inner->size : inner->size / inner->block;
        if (steps == 1)
            merged.strides[i] = outer->strides[i];
        else if (outer->strides[i] != (__int128)inner->strides[i] * steps)
            return false;
    }
    merged.size *= outer->size;
    *inner = merged;
    return true;
}

/* `axes` run from the columns outwards. */
static struct convert_view view_of(const struct tensor *const *tensors, const struct axis *axes, int count,
                                   int which) {
    struct convert_view view = {
        .address = tensors[which]->address,
        .col_stride = axes[0].strides[which],
        .row_stride = axes[1].strides[which],
        .dtype = tensors[which]->dtype,
        .is_weights = tensors[which]->is_weights,
    };
    for (int i = 2; i < count; i++)
        view.batch_strides[count - 1 - i] = axes[i].strides[which];
    return view;
}

bool convert_lower(enum convert_step step, const struct scaled *codes, const struct tensor *plain,
                   struct planner *planner, struct error *error) {
    if (tensor_elements(plain) == 0)
        return true;
    const struct tensor *tensors[VIEW_COUNT] = {plain, codes->values, codes->scale, codes->zero};
    struct scaled blocks = *codes;
    blocks.values = plain;
    struct axis axes[KILN_MAX_RANK] = {axis_from_end(tensors, 1, scaled_block_columns(&blocks)),
                                       axis_from_end(tensors, 2, scaled_block_rows(&blocks))};
    int count = 2;
    for (int back = 3; back <= plain->rank; back++) {
        struct axis axis = axis_from_end(tensors, back, 1);
        if (axis.size > 1 && !absorb(&axes[count - 1], &axis))
            axes[count++] = axis;
    }
    struct convert_problem problem = {
        .step = step,
        .rows = (int32_t)axes[1].size,
        .columns = (int32_t)axes[0].size,
        .block_rows = (int32_t)axes[1].block,
        .block_columns = (int32_t)axes[0].block,
        .batch_rank = count - 2,
        .batch = 1,
        .plain = view_of(tensors, axes, count, PLAIN),
        .codes = view_of(tensors, axes, count, CODES),
        .scale = view_of(tensors, axes, count, SCALE),
        .zero = view_of(tensors, axes, count, ZERO),
    };
    for (int i = 2; i < count; i++) {
        problem.batch_shape[count - 1 - i] = (int32_t)axes[i].size;
        problem.batch *= axes[i].size;
    }
    return planner->solve(planner, &convert_family, &problem, error);
}

bool convert_copy(const struct tensor *from, const struct tensor *to, struct planner *planner,
                  struct error *error) {
    struct scaled codes = unscaled("", from);
    return convert_lower(from->dtype == to->dtype ? CONVERT_COPY : CONVERT_DEQUANTIZE, &codes, to, planner,
                         error);
}
