/* Building a call from names and values. */
#include "kernels/ops/call.h"

#include <limits.h>
#include <string.h>

#include "kernels/core/name_list.h"
#include "kernels/ops/param.h"

static const char KNOB_PREFIX[] = "launch.";

static kiln_param text_param(const char *name, const char *text) {
    return (kiln_param){.name = name, .type = KILN_VALUE_TEXT, .value.text = text};
}

bool call_init(struct call *call, const char *op_name, struct error *error) {
    const struct op *op;
    return op_find(op_name, &op, error) && call_begin(call, op, error);
}

bool call_begin(struct call *call, const struct op *op, struct error *error) {
    memset(call, 0, sizeof *call);
    call->op = op;
    for (int i = 0; i < call->op->param_count; i++) {
        const struct param_spec *spec = &call->op->params[i];
        kiln_param fallback = text_param(spec->name, spec->fallback);
        if (spec->fallback && !param_read(spec, &fallback, &call->params[i], error))
            return false;
    }
    return true;
}

bool call_set_operand(struct call *call, const char *name, const struct tensor *tensor, struct error *error) {
    const struct op *op = call->op;
    int index = op_operand_index(op, name);
    if (index < 0) {
        struct name_list known = {0};
        for (int i = 0; i < op->operand_count; i++)
            name_list_add(&known, op->operands[i].name);
        return fail(error, KILN_BAD_OPERAND, "%s: unknown operand \"%.64s\"; the operands are %s", op->name,
                    name, known.text);
    }
    if (tensor_present(&call->operands[index]))
        return fail(error, KILN_BAD_OPERAND, "%s: operand %s is given twice", op->name, name);
    call->operands[index] = *tensor;
    return true;
}

bool call_set_dense(struct call *call, const char *name, kiln_dtype dtype, int rank, const int64_t *shape,
                    struct error *error) {
    struct tensor tensor = {.dtype = dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        tensor.shape[axis] = shape[axis];
    tensor_make_dense(&tensor);
    return call_set_operand(call, name, &tensor, error);
}

static bool given_twice(const kiln_param *param, struct error *error) {
    return fail(error, KILN_BAD_PARAMETER, "parameter %s is given twice", param->name);
}

static bool copy_name(char name[CALL_NAME_SIZE], const char *text) {
    size_t length = text ? strnlen(text, CALL_NAME_SIZE) : 0;
    if (length == 0 || length == CALL_NAME_SIZE)
        return false;
    memcpy(name, text, length + 1);
    return true;
}

static bool set_variant(struct call *call, const kiln_param *param, struct error *error) {
    if (call->variant[0])
        return given_twice(param, error);
    if (param->type != KILN_VALUE_TEXT || !copy_name(call->variant, param->value.text))
        return param_refuse(param, "the name of a variant", error);
    return true;
}

static bool set_knob(struct call *call, const kiln_param *param, struct error *error) {
    static const struct param_spec ANY_INT = {.type = PARAM_INT, .min = INT_MIN, .max = INT_MAX};
    struct knob_setting knob = {0};
    if (!copy_name(knob.name, param->name + strlen(KNOB_PREFIX)))
        return fail(error, KILN_BAD_PARAMETER,
                    "\"%.64s\" must have a name of 1 to %d characters after the dot", param->name,
                    CALL_NAME_SIZE - 1);
    for (int i = 0; i < call->knob_count; i++)
        if (strcmp(call->knobs[i].name, knob.name) == 0)
            return given_twice(param, error);
    if (call->knob_count == VARIANT_MAX_KNOBS)
        return fail(error, KILN_BAD_PARAMETER, "%s is over the limit of %d launch parameters", param->name,
                    VARIANT_MAX_KNOBS);
    struct param_value value;
    if (!param_read(&ANY_INT, param, &value, error))
        return false;
    knob.value = (int)value.integer;
    call->knobs[call->knob_count++] = knob;
    return true;
}

static bool unknown_param(const struct op *op, const char *name, struct error *error) {
    struct name_list known = {0};
    for (int i = 0; i < op->param_count; i++)
        name_list_add(&known, op->params[i].name);
    name_list_add(&known, "variant");
    name_list_add(&known, "launch.NAME");
    return fail(error, KILN_BAD_PARAMETER, "unknown parameter \"%.64s\"; the parameters are %s", name,
                known.text);
}

static bool set_param(struct call *call, const kiln_param *param, struct error *error) {
    if (!param->name)
        return unknown_param(call->op, "", error);
    for (int i = 0; i < call->op->param_count; i++) {
        if (strcmp(param->name, call->op->params[i].name) != 0)
            continue;
        if (call->params[i].given)
            return given_twice(param, error);
        struct param_value value = {.given = true};
        if (!param_read(&call->op->params[i], param, &value, error))
            return false;
        call->params[i] = value;
        return true;
    }
    if (strcmp(param->name, "variant") == 0)
        return set_variant(call, param, error);
    if (strncmp(param->name, KNOB_PREFIX, strlen(KNOB_PREFIX)) == 0)
        return set_knob(call, param, error);
    return unknown_param(call->op, param->name, error);
}

bool call_set_param(struct call *call, const kiln_param *param, struct error *error) {
    if (set_param(call, param, error))
        return true;
    error_prefix(error, "%s", call->op->name);
    return false;
}

bool call_set_text(struct call *call, const char *name, const char *text, struct error *error) {
    kiln_param param = text_param(name, text);
    return call_set_param(call, &param, error);
}

struct call call_placed(const struct call *call, uint64_t base) {
    struct call placed = *call;
    for (int i = 0; i < call->op->operand_count; i++)
        if (tensor_present(&call->operands[i]))
            placed.operands[i].address += base;
    return placed;
}
