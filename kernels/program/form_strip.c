/* Rewriting a form so that programs which may share a pass give the same bytes. */
#include "kernels/program/form_parts.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/device.h"
#include "protocol/dtype.h"

struct stripper {
    struct form *form;
    const struct binding *binding;
    int32_t *numbers; /* the form's region for each temporary of the program, or 0 */
};

static int32_t add_region(struct form *form, enum region_kind kind, uint64_t row_size) {
    struct region *region = &form->program.regions[form->program.region_count];
    region->kind = kind;
    region->row_size = row_size;
    return (int32_t)form->program.region_count++;
}

/* A temporary without rows has room for each member, as if it were one row. */
static int32_t number_temporary(struct stripper *stripper, int32_t index) {
    const struct region *region = &stripper->binding->program->regions[index];
    uint64_t row_size =
        region->row_size ? region->row_size : (uint64_t)round_up((int64_t)region->size, DEVICE_ALIGNMENT);
    if (!stripper->numbers[index])
        stripper->numbers[index] = add_region(stripper->form, REGION_TEMPORARY, row_size);
    return stripper->numbers[index];
}

static void copy_view(struct tensor *to, const struct tensor *from) {
    to->address = from->address;
    to->dtype = from->dtype;
    to->rank = from->rank;
    to->is_weights = from->is_weights;
    memcpy(to->shape, from->shape, (size_t)from->rank * sizeof *to->shape);
    memcpy(to->strides, from->strides, (size_t)from->rank * sizeof *to->strides);
}

/* False if rows of that size would put an element out of line. */
static bool space_rows(struct tensor *view, bool has_rows, uint64_t row_size) {
    uint64_t bytes = (uint64_t)dtype_block_bytes(view->dtype);
    if (has_rows)
        view->strides[0] = (int64_t)(row_size / bytes) * dtype_block_elements(view->dtype);
    return row_size % bytes == 0;
}

static bool strip_operand(struct stripper *stripper, const struct program_op *op, int operand,
                          struct program_op *stripped) {
    const struct binding *binding = stripper->binding;
    const struct region *region = &binding->program->regions[op->regions[operand]];
    struct use use = use_of(binding, op, operand);
    struct tensor *view = &stripped->call.operands[operand];
    int port = binding_port_of(binding, &use);
    if (use_is_private(binding, &use) && port < 0)
        return true;
    copy_view(view, &op->call.operands[operand]);
    if (use.has_rows) {
        stripped->row_operands |= 1U << operand;
        view->shape[0] = FORM_MAX_ROWS;
    }
    if (port >= 0) {
        stripped->regions[operand] = FORM_FIRST_PORT_REGION + port;
        view->address -= binding->ports[port].view.address;
        return space_rows(view, use.has_rows, stripper->form->ports[port].pitch);
    }
    if (region->kind == REGION_WEIGHTS) {
        stripped->regions[operand] = FORM_WEIGHTS_REGION;
        view->address += region->address;
        return true;
    }
    stripped->regions[operand] = number_temporary(stripper, op->regions[operand]);
    return !region->row_size || space_rows(view, use.has_rows, region->row_size);
}

/* Only the layout of a cache is common: a layer's origins hold its addresses. */
static void strip_cache(struct tensor *view, const struct tensor *cache) {
    copy_view(view, cache);
    view->address = 0;
    view->shape[0] = 2;
}

static void copy_params(struct call *to, const struct call *from) {
    for (int i = 0; i < from->op->param_count; i++) {
        to->params[i].given = from->params[i].given;
        memcpy(to->params[i].text, from->params[i].text, PARAM_TEXT_SIZE);
    }
}

static bool strip_op(struct stripper *stripper, size_t index, struct error *reason) {
    struct program_op *stripped = &stripper->form->program.ops[index];
    const struct program_op op = *stripped;
    const struct op *kind = op.call.op;
    memset(stripped, 0, sizeof *stripped);
    memset(stripped->regions, -1, sizeof stripped->regions);
    stripped->call.op = kind;
    copy_params(&stripped->call, &op.call);
    for (int i = 0; i < kind->operand_count; i++) {
        if (stripper->form->ways[index] == WAY_BY_SEQUENCE && kind->operands[i].in_place) {
            strip_cache(&stripped->call.operands[i], &op.call.operands[i]);
        } else if (op.regions[i] >= 0 && !strip_operand(stripper, &op, i, stripped)) {
            error_set(reason, KILN_UNSUPPORTED, "%s: %s: its temporary's rows are not a whole number of %s",
                      kind->name, kind->operands[i].name, dtype_name(op.call.operands[i].dtype));
            return program_blame(op.number, reason);
        }
    }
    return true;
}

static bool strip_all(struct stripper *stripper, struct error *reason) {
    struct form *form = stripper->form;
    form->program.max_rows = FORM_MAX_ROWS;
    add_region(form, REGION_WEIGHTS, 0);
    for (size_t i = 0; i < form->port_count; i++)
        add_region(form, REGION_DEVICE, form->ports[i].pitch);
    for (size_t i = 0; i < form->program.op_count; i++)
        if (!strip_op(stripper, i, reason))
            return false;
    return form->program.region_count <= PROGRAM_MAX_REGIONS ||
           fail(reason, KILN_LIMIT_EXCEEDED, "it has over %d temporaries and ports", PROGRAM_MAX_REGIONS);
}

bool form_strip(struct form *form, const struct binding *binding, struct error *reason) {
    size_t count = binding->program->region_count;
    struct stripper stripper = {form, binding, calloc(count + 1, sizeof *stripper.numbers)};
    form->program.regions = calloc(FORM_FIRST_PORT_REGION + form->port_count + count, sizeof(struct region));
    bool stripped = stripper.numbers && form->program.regions
                        ? strip_all(&stripper, reason)
                        : fail(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
    free(stripper.numbers);
    return stripped;
}
