/* The checks that every op shares, round its own shape rule. */
#include "kernels/ops/call.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/core/name_list.h"
#include "kernels/core/overlap.h"
#include "protocol/dtype.h"

static bool check_present(const struct call *call, bool outputs, struct error *error) {
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct operand_spec *spec = &call->op->operands[i];
        if (operand_is_read(spec) != outputs && !spec->optional && !tensor_present(&call->operands[i]))
            return fail(error, KILN_BAD_OPERAND, "operand %s is missing", spec->name);
    }
    return true;
}

bool call_check_axes(const struct call *call, const char *const *axes, struct error *error) {
    struct first_use {
        const struct tensor *tensor;
        int64_t size;
    } letters['Z' - 'A' + 1] = {0};
    const struct operand_spec *specs = call->op->operands;
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct tensor *tensor = &call->operands[i];
        if (!axes[i] || !tensor_present(tensor))
            continue;
        if ((size_t)tensor->rank != strlen(axes[i]))
            return fail(error, KILN_BAD_SHAPE, "%s is %s but must be %s", specs[i].name,
                        shape_text(tensor).text, specs[i].shape);
        for (int axis = 0; axis < tensor->rank; axis++) {
            struct first_use *first = &letters[axes[i][axis] - 'A'];
            if (!first->tensor)
                *first = (struct first_use){tensor, tensor->shape[axis]};
            if (first->size != tensor->shape[axis])
                return fail(error, KILN_BAD_SHAPE,
                            "%s is %s but %s is %s: as %s, its axis %d must have size %" PRId64,
                            specs[first->tensor - call->operands].name, shape_text(first->tensor).text,
                            specs[i].name, shape_text(tensor).text, specs[i].shape, axis, first->size);
        }
    }
    return true;
}

static bool infer_outputs(const struct call *call, struct tensor *outputs, struct error *error) {
    memset(outputs, 0, (size_t)call->op->operand_count * sizeof *outputs);
    if (!check_present(call, false, error) || !call->op->infer(call, outputs, error))
        return false;
    for (int i = 0; i < call->op->operand_count; i++) {
        if (!tensor_check_size(&outputs[i], error)) {
            error_prefix(error, "%s", call->op->operands[i].name);
            return false;
        }
    }
    return true;
}

static bool unknown_output(const struct op *op, const char *name, struct error *error) {
    struct name_list known = {0};
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i].is_output)
            name_list_add(&known, op->operands[i].name);
    return fail(error, KILN_BAD_OPERAND, "%s: unknown output \"%.64s\"; the outputs are %s", op->name, name,
                known.text);
}

bool call_infer(const struct call *call, const char *output_name, struct tensor *output,
                struct error *error) {
    int index = op_operand_index(call->op, output_name);
    if (index < 0 || !call->op->operands[index].is_output)
        return unknown_output(call->op, output_name, error);
    struct tensor outputs[OP_MAX_OPERANDS];
    if (!infer_outputs(call, outputs, error)) {
        error_prefix(error, "%s", call->op->name);
        return false;
    }
    *output = outputs[index];
    tensor_make_dense(output);
    return true;
}

static bool check_output(const char *name, const struct tensor *given, const struct tensor *needed,
                         struct error *error) {
    if (given->rank != needed->rank ||
        memcmp(given->shape, needed->shape, (size_t)given->rank * sizeof(int64_t)) != 0)
        return fail(error, KILN_BAD_SHAPE, "%s is %s but the result is %s", name, shape_text(given).text,
                    shape_text(needed).text);
    if (given->dtype != needed->dtype)
        return fail(error, KILN_BAD_DTYPE, "%s is %s but the result is %s", name, dtype_name(given->dtype),
                    dtype_name(needed->dtype));
    if (given->is_weights)
        return fail(error, KILN_READ_ONLY, "%s is in a weights buffer, which cannot be written", name);
    enum overlap overlap = overlap_within(given);
    if (overlap == OVERLAP_FOUND)
        return fail(error, KILN_OVERLAP, "%s overlaps itself: it is %s with strides %s", name,
                    shape_text(given).text, strides_text(given).text);
    if (overlap == OVERLAP_UNDECIDED)
        return fail(
            error, KILN_OVERLAP,
            "%s may overlap itself: %s with strides %s is too tangled to settle in the limit of %d steps",
            name, shape_text(given).text, strides_text(given).text, OVERLAP_WORK_LIMIT);
    return true;
}

static bool check_apart(const struct call *call, int output_index, int other_index, struct error *error) {
    const struct operand_spec *spec = &call->op->operands[output_index];
    const char *other_name = call->op->operands[other_index].name;
    const struct tensor *output = &call->operands[output_index], *other = &call->operands[other_index];
    enum overlap overlap = overlap_between(output, other);
    if (overlap == OVERLAP_NONE)
        return true;
    bool may_alias = op_may_alias(call->op, output_index, other_index);
    if (may_alias && same_view(output, other))
        return true;
    if (overlap == OVERLAP_UNDECIDED)
        return fail(
            error, KILN_OVERLAP,
            "%s may overlap %s: strides %s and %s are too tangled to settle in the limit of %d steps; "
            "put them in separate ranges",
            spec->name, other_name, strides_text(output).text, strides_text(other).text, OVERLAP_WORK_LIMIT);
    return fail(error, KILN_OVERLAP,
                "%s (%s, strides %s) overlaps %s (%s, strides %s), which starts %+lld bytes from it%s",
                spec->name, shape_text(output).text, strides_text(output).text, other_name,
                shape_text(other).text, strides_text(other).text,
                (long long)(other->address - output->address),
                may_alias ? "; they may only be the very same view" : "");
}

static bool check(const struct call *call, struct error *error) {
    const struct op *op = call->op;
    struct tensor needed[OP_MAX_OPERANDS];
    if (!infer_outputs(call, needed, error) || !check_present(call, true, error))
        return false;
    for (int i = 0; i < op->operand_count; i++) {
        if (!op->operands[i].is_output || !tensor_present(&call->operands[i]))
            continue;
        if (!check_output(op->operands[i].name, &call->operands[i], &needed[i], error))
            return false;
        for (int other = 0; other < op->operand_count; other++)
            if (other != i && tensor_present(&call->operands[other]) && !check_apart(call, i, other, error))
                return false;
    }
    return true;
}

bool call_check(const struct call *call, struct error *error) {
    if (check(call, error))
        return true;
    error_prefix(error, "%s", call->op->name);
    return false;
}
