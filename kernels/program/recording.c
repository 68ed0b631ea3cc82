#include "kernels/program/recording.h"

#include <inttypes.h>
#include <stdlib.h>

#include "protocol/dtype.h"

static bool has_rows(const kiln_tensor *view) {
    return view->rank > 0 && view->shape[0] == KILN_ROWS;
}

/* The view with max_rows rows. With fewer it names some of the same elements, so it stays in bounds. */
static bool widest_view(const kiln_tensor *view, int64_t max_rows, kiln_tensor *widest, struct error *error) {
    for (uint32_t axis = 1; axis < view->rank && axis < KILN_MAX_RANK; axis++)
        if (view->shape[axis] == KILN_ROWS)
            return fail(error, KILN_BAD_SHAPE, "axis %" PRIu32 " is KILN_ROWS, which only the first may be",
                        axis);
    if (has_rows(view) && dtype_in(view->dtype, DTYPES_BLOCKED))
        return fail(error, KILN_BAD_SHAPE, "a view in %s cannot have KILN_ROWS", dtype_name(view->dtype));
    *widest = *view;
    if (has_rows(view))
        widest->shape[0] = max_rows;
    return true;
}

bool recording_describe_temporary(const kiln_tensor *view, int64_t max_rows, struct region *region,
                                  struct error *error) {
    kiln_tensor widest;
    struct tensor tensor;
    if (!widest_view(view, max_rows, &widest, error) || !tensor_describe(&tensor, &widest, error))
        return false;
    *region = (struct region){.kind = REGION_TEMPORARY, .size = tensor_make_dense(&tensor)};
    if (region->size > TEMPORARY_MAX_BYTES)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s %s takes %" PRIu64 " bytes; the limit is %" PRIu64,
                    dtype_name(tensor.dtype), shape_text(&tensor).text, region->size, TEMPORARY_MAX_BYTES);
    int64_t row_bits = tensor_elements(&tensor) / max_rows * dtype_bits(tensor.dtype);
    if (has_rows(view) && row_bits % 8 == 0)
        region->row_size = (uint64_t)row_bits / 8;
    return true;
}

void recording_start_op(struct program_op *op, int32_t number) {
    op->number = number;
    op->row_operands = 0;
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        op->regions[i] = -1;
}

/* Whether each row of the view lies in the same row of the temporary. */
static bool keeps_rows_apart(const struct program_op *op, int operand, const struct tensor *tensor,
                             uint64_t row_size) {
    struct tensor row = *tensor;
    struct extent extent;
    row.shape[0] = 1;
    return operand_has_rows(op, operand) &&
           tensor->strides[0] * dtype_bits(tensor->dtype) == (int64_t)row_size * 8 &&
           tensor_extent(&row, &extent) && (int64_t)row.address + extent.high <= (int64_t)row_size;
}

bool recording_resolve(struct program *program, struct program_op *op, int operand, int32_t region,
                       const kiln_tensor *view, struct tensor *tensor, struct error *error) {
    struct region *target = &program->regions[region];
    kiln_tensor widest;
    if (!widest_view(view, program->max_rows, &widest, error) ||
        !tensor_resolve(tensor, &widest, 0, target->size, error))
        return false;
    bool empty = tensor_elements(tensor) == 0;
    tensor->is_weights = target->kind == REGION_WEIGHTS;
    op->regions[operand] = region;
    if (has_rows(view)) {
        op->row_operands |= 1U << operand;
        if (!empty && view->strides[0] >= -TENSOR_MAX_REACH && view->strides[0] <= TENSOR_MAX_REACH)
            tensor->strides[0] = view->strides[0];
    }
    /* Any other view may reach past the rows of a run, so the temporary keeps its full size. */
    if (target->row_size && !keeps_rows_apart(op, operand, tensor, target->row_size))
        target->row_size = 0;
    return true;
}

bool recording_check_op(const struct program *program, const struct program_op *op, struct error *error) {
    int64_t fewer = program->max_rows - 1;
    if (!program_check_op(op, program->max_rows, error))
        return false;
    if (fewer == 0 || !op->row_operands || program_check_op(op, fewer, error))
        return true;
    error_prefix(error, "with %" PRId64 " of %" PRId64 " rows", fewer, program->max_rows);
    return false;
}

static size_t renumber(struct program *program, int32_t *numbers, struct region *used) {
    size_t count = 0;
    for (size_t i = 0; i < program->region_count; i++)
        numbers[i] = -1;
    for (size_t i = 0; i < program->op_count; i++) {
        int32_t *regions = program->ops[i].regions;
        for (int operand = 0; operand < OP_MAX_OPERANDS; operand++) {
            int32_t old = regions[operand];
            if (old < 0)
                continue;
            if (numbers[old] < 0) {
                numbers[old] = (int32_t)count;
                used[count++] = program->regions[old];
            }
            regions[operand] = numbers[old];
        }
    }
    return count;
}

static bool keep_used_regions(struct program *program, struct error *error) {
    int32_t *numbers = malloc((program->region_count + 1) * sizeof *numbers);
    struct region *used = malloc((program->region_count + 1) * sizeof *used);
    bool allocated = numbers && used;
    if (allocated)
        program->region_count = renumber(program, numbers, used);
    free(numbers);
    free(allocated ? program->regions : used);
    if (!allocated)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a program");
    program->regions = used;
    return true;
}

bool recording_finish(struct program *program, struct error *error) {
    return fuse_program(program, error) && zero_temporaries(program, error) &&
           keep_used_regions(program, error);
}
