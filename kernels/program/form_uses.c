/* What the stages of form_make ask about an operand. */
#include "kernels/program/form_parts.h"

#include "kernels/core/overlap.h"
#include "protocol/dtype.h"

enum {
    /* Where looking at an op is 1 */
    SEARCH_EFFORT = 1000,
    STEP_EFFORT = 10
};

struct use use_of(const struct binding *binding, const struct program_op *op, int operand) {
    const struct operand_spec *spec = &op->call.op->operands[operand];
    return (struct use){op->regions[operand], program_operand(op, operand, binding->most_rows),
                        operand_has_rows(op, operand), operand_needs_content(spec), spec->is_output};
}

bool uses_overlap(const struct binding *binding, const struct use *one, const struct use *other) {
    struct extent first, second;
    if (one->region < 0 || one->region != other->region)
        return false;
    int64_t distance = (int64_t)(other->view.address - one->view.address);
    if (tensor_extent(&one->view, &first) && tensor_extent(&other->view, &second) &&
        (distance + second.low >= first.high || distance + second.high <= first.low))
        return false;
    if (!effort_allows(binding, SEARCH_EFFORT))
        return true;
    int64_t before = overlap_steps();
    bool overlaps = overlap_between(&one->view, &other->view) != OVERLAP_NONE;
    return !effort_allows(binding, (overlap_steps() - before) * STEP_EFFORT) || overlaps;
}

bool use_is_private(const struct binding *binding, const struct use *use) {
    if (use->region < 0)
        return false;
    enum region_kind kind = binding->program->regions[use->region].kind;
    return kind == REGION_DEVICE || kind == REGION_SHARED;
}

uint64_t dense_size(const struct tensor *view) {
    int64_t elements = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->shape[axis] != 1 && view->strides[axis] != elements)
            return 0;
        elements *= view->shape[axis];
    }
    int64_t bits = elements * dtype_bits(view->dtype);
    return bits % 8 ? 0 : (uint64_t)bits / 8;
}

bool use_can_merge(const struct binding *binding, const struct use *use) {
    if (!use->has_rows)
        return false;
    if (!use_is_private(binding, use))
        return binding->program->regions[use->region].row_size != 0;
    struct tensor row = use->view;
    row.shape[0] = 1;
    return dense_size(&row) && use->view.strides[0] * dtype_bits(row.dtype) % 8 == 0;
}

bool use_is_written_before(const struct binding *binding, const struct use *use, size_t end) {
    if (!effort_allows(binding, (int64_t)end))
        return true;
    for (const struct program_op *op = binding->program->ops; op < binding->program->ops + end; op++) {
        for (int i = 0; i < op->call.op->operand_count; i++) {
            if (op->regions[i] != use->region || !op->call.op->operands[i].is_output)
                continue;
            struct use output = use_of(binding, op, i);
            if (uses_overlap(binding, use, &output))
                return true;
        }
    }
    return false;
}

bool use_is_host_input(const struct binding *binding, const struct use *use, size_t index) {
    return binding->program->regions[use->region].kind == REGION_SHARED &&
           dtype_in(use->view.dtype, DTYPES_INDEX) && !use_is_written_before(binding, use, index);
}
