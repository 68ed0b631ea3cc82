/* From a call to a cell's text. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/cell.h"
#include "kernels/ops/specimen.h"

struct pen {
    char *text;
    int64_t length;
};

__attribute__((format(printf, 2, 3))) static void put(struct pen *pen, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(pen->text + pen->length, (size_t)(CELL_TEXT_SIZE - pen->length), format, arguments);
    va_end(arguments);
    pen->length = smaller(pen->length + larger(added, 0), CELL_TEXT_SIZE - 1);
}

static bool is_dense(const struct tensor *tensor) {
    struct tensor dense = *tensor;
    tensor_make_dense(&dense);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != dense.strides[axis])
            return tensor_elements(tensor) == 0;
    return true;
}

static void put_list(struct pen *pen, const struct cell_list *list) {
    for (const struct cell_run *run = list->runs; run < list->runs + list->run_count; run++) {
        put(pen, "%s%s%d", run == list->runs ? "[" : ",", run->is_step ? "+" : "", run->value);
        if (run->repeats > 1)
            put(pen, "*%d", run->repeats);
    }
    put(pen, "]");
}

static void put_operand(struct pen *pen, const struct tensor *tensor, const struct cell_list *list) {
    if (list)
        put_list(pen, list);
    for (int axis = 0; !list && axis < tensor->rank; axis++)
        put(pen, "%s%" PRId64, axis ? "x" : "", tensor->shape[axis]);
    put(pen, "@%s", dtype_name(tensor->dtype));
    for (int axis = is_dense(tensor) ? tensor->rank : 0; axis < tensor->rank; axis++)
        put(pen, "%s%" PRId64, axis ? "," : ":", tensor->strides[axis]);
    if (tensor->address % CELL_ALIGNMENT)
        put(pen, "+%d", (int)(tensor->address % CELL_ALIGNMENT));
}

static bool is_inferable(const struct operand_spec *spec) {
    return spec->is_output && !spec->optional && !spec->in_place;
}

/* The outputs that the rest of the call implies. */
static uint32_t implied_outputs(const struct call *call) {
    const struct op *op = call->op;
    struct call bare = *call;
    uint32_t outputs = 0;
    for (int i = 0; i < op->operand_count; i++)
        if (is_inferable(&op->operands[i]))
            bare.operands[i] = (struct tensor){0};
    for (int i = 0; i < op->operand_count; i++) {
        const struct tensor *given = &call->operands[i];
        struct tensor implied;
        struct error unused;
        if (!is_inferable(&op->operands[i]))
            continue;
        /* One output's dtype may follow another's, so a single odd one has all of them written. */
        if (!call_infer(&bare, op->operands[i].name, &implied, &unused) || implied.dtype != given->dtype ||
            implied.rank != given->rank ||
            memcmp(implied.shape, given->shape, (size_t)given->rank * sizeof *given->shape) != 0)
            return 0;
        outputs |= (uint32_t)(is_dense(given) && given->address % CELL_ALIGNMENT == 0) << i;
    }
    return outputs;
}

/* With the fewest digits that give it back. */
static void put_real(struct pen *pen, double value, bool has_sign) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", value);
    put(pen, has_sign ? "%+.*g" : "%.*g", strtod(digits, NULL) == value ? 15 : 17, value);
}

static void put_param(struct pen *pen, const struct param_spec *spec, const struct param_value *value) {
    put(pen, " %s=", spec->name);
    switch (spec->type) {
    case PARAM_INT:
        put(pen, "%" PRId64, value->integer);
        break;
    case PARAM_CHOICE:
        put(pen, "%s", spec->choices[value->integer]);
        break;
    case PARAM_DTYPE:
        put(pen, "%s", dtype_name((kiln_dtype)value->integer));
        break;
    case PARAM_PAIR:
        put(pen, "%" PRId64 ",%" PRId64, value->pair[0], value->pair[1]);
        break;
    case PARAM_TEXT:
        put(pen, "%s", value->text);
        break;
    case PARAM_REAL:
    case PARAM_COMPLEX:
        put_real(pen, value->real, false);
        if (value->imaginary != 0) {
            put_real(pen, value->imaginary, true);
            put(pen, "j");
        }
        break;
    }
}

static void put_weights(struct pen *pen, const struct call *call) {
    uint32_t present = 0, weights = 0;
    for (int i = 0; i < call->op->operand_count; i++) {
        present |= (uint32_t)tensor_present(&call->operands[i]) << i;
        weights |= (uint32_t)call->operands[i].is_weights << i;
    }
    weights &= present;
    if (weights == (specimen_weights(call->op) & present))
        return;
    put(pen, " weights=%s", weights ? "" : "none");
    for (uint32_t left = weights; left; left &= left - 1)
        put(pen, "%s%s", left == weights ? "" : ",", call->op->operands[__builtin_ctz(left)].name);
}

static void format(const struct call *call, const struct cell_list *lists, int list_count, struct pen pen) {
    const struct op *op = call->op;
    uint32_t implied = implied_outputs(call);
    put(&pen, "%s", op->name);
    for (int i = 0; i < op->operand_count; i++) {
        const struct cell_list *list = NULL;
        if (!tensor_present(&call->operands[i]) || implied >> i & 1)
            continue;
        for (int each = 0; each < list_count; each++)
            list = lists[each].operand == i && lists[each].run_count ? &lists[each] : list;
        put(&pen, " %s=", op->operands[i].name);
        put_operand(&pen, &call->operands[i], list);
    }
    for (int i = 0; i < op->param_count; i++)
        if (call->params[i].given)
            put_param(&pen, &op->params[i], &call->params[i]);
    put_weights(&pen, call);
    if (call->variant[0])
        put(&pen, " variant=%s", call->variant);
    for (int i = 0; i < call->knob_count; i++)
        put(&pen, " launch.%s=%d", call->knobs[i].name, call->knobs[i].value);
}

void cell_format_call(const struct call *call, char text[CELL_TEXT_SIZE]) {
    format(call, NULL, 0, (struct pen){.text = text});
}

void cell_format(const struct cell *cell, char text[CELL_TEXT_SIZE]) {
    format(&cell->call, cell->lists, cell->list_count, (struct pen){.text = text});
}
