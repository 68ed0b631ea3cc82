/* What specimens are written with: indices, windows and narrowed views. */
#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

int64_t index_get(const struct tensor *tensor, int64_t index) {
    return (int64_t)host_nth(tensor, index);
}

void index_set(const struct tensor *tensor, int64_t index, int64_t value) {
    host_store(tensor, element_offset(tensor, index), (double)value);
}

void index_divide(const struct tensor *offsets, int64_t total) {
    int64_t parts = offsets->shape[0] - 1;
    for (int64_t i = 0; i <= parts; i++)
        index_set(offsets, i, divide_up(i * total, larger(parts, 1)));
}

int64_t index_jumbled(int64_t index, int64_t count) {
    const uint64_t prime = 2654435761; /* above any size, so it has no factor in common with one */
    return count > 0 ? (int64_t)((uint64_t)(index % count + 1) * prime % (uint64_t)count) : 0;
}

struct window slicer_pick(struct slicer *slicer, int64_t size, int64_t most, int64_t block) {
    /* A quarter of the later windows still touch the end, where tiles are ragged. */
    bool at_end = slicer->index == 1 || (slicer->index > 1 && random_bits(&slicer->random_state) % 4 == 0);
    int64_t last = slicer->index == 0 ? 0
                   : at_end           ? size - 1
                                      : random_between(&slicer->random_state, 0, size - 1);
    int64_t low = block > 1 ? last - last % block : 0, high = block > 1 ? smaller(low + block, size) : size;
    int64_t first = larger(low, last + 1 - most);
    return (struct window){first, smaller(most, high - first)};
}

struct window slicer_pick_group(struct slicer *slicer, const struct tensor *offsets, int64_t most,
                                int64_t block, int64_t *group) {
    int64_t groups = offsets->shape[0] - 1, step = slicer->index == 0 ? 1 : groups - 1;
    *group = slicer_pick(slicer, groups, 1, 1).first;
    while (index_get(offsets, *group) == index_get(offsets, *group + 1))
        *group = (*group + step) % groups;
    return slicer_pick(slicer, index_get(offsets, *group + 1) - index_get(offsets, *group), most, block);
}

void slice_axis(struct call *call, const struct tensor *operand, int back, struct window window) {
    if (!tensor_present(operand) || size_from_end(operand, back) == 1)
        return;
    struct tensor *tensor = &call->operands[operand - call->operands];
    int axis = tensor->rank - back;
    tensor->address += (uint64_t)dtype_bytes(tensor->dtype, window.first * tensor->strides[axis]);
    tensor->shape[axis] = window.count;
}

void slice_scaled(struct call *call, const struct scaled *operand, int back, struct window window) {
    int64_t block = back == 1 ? scaled_block_columns(operand) : back == 2 ? scaled_block_rows(operand) : 1;
    struct window blocks = {window.first / block, divide_up(window.count, block)};
    slice_axis(call, operand->values, back, window);
    slice_axis(call, operand->scale, back, blocks);
    slice_axis(call, operand->zero, back, blocks);
}

void slice_set_list(struct call *call, struct slicer *slicer, const struct tensor *operand, int count,
                    const int64_t *values) {
    int64_t *list = slicer->lists[slicer->list_count++];
    for (int i = 0; i < count; i++)
        list[i] = values[i];
    call->operands[operand - call->operands] =
        (struct tensor){(uintptr_t)list, KILN_I64, 1, {count}, .strides = {1}};
}
