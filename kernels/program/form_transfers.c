/* Finding the private tensors that a pass must copy, and checking that nothing sees a stale copy. */
#include "kernels/program/form_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/dtype.h"

enum {
    ROW_ALIGNMENT = 16,      /* what wide loads and TMA need */
    SHORTEST_PADDED_ROW = 48 /* so that lists of indices and options stay dense */
};

static struct extent extent_of(const struct tensor *view) {
    struct extent extent = {0};
    tensor_extent(view, &extent);
    return extent;
}

static bool covers(const struct transfer *transfer, int32_t region, const struct tensor *view) {
    if (transfer->region != region)
        return false;
    struct extent extent = extent_of(view);
    int64_t offset = (int64_t)(view->address - transfer->view.address);
    return offset + extent.low >= 0 && offset + extent.high <= (int64_t)transfer->size;
}

static struct tensor first_row(const struct use *use) {
    struct tensor row = use->view;
    if (use->has_rows)
        row.shape[0] = 1;
    return row;
}

int binding_port_of(const struct binding *binding, const struct use *use) {
    struct tensor row = first_row(use);
    for (size_t i = 0; i < binding->port_count; i++) {
        const struct transfer *port = &binding->ports[i];
        bool same_rows =
            binding->most_rows == 1 || (use->has_rows && use->view.strides[0] == port->view.strides[0]);
        if (same_rows && row.dtype == port->view.dtype && covers(port, use->region, &row))
            return (int)i;
    }
    return -1;
}

int binding_parcel_of(const struct binding *binding, const struct use *use) {
    for (size_t i = 0; i < binding->parcel_count; i++)
        if (covers(&binding->parcels[i], use->region, &use->view))
            return (int)i;
    return -1;
}

static bool append(const struct binding *binding, struct transfer transfer, struct transfer **list,
                   size_t *count, struct error *reason) {
    const struct region *region = &binding->program->regions[transfer.region];
    uint64_t device = binding->addresses[transfer.region];
    if (*count == FORM_MAX_TRANSFERS)
        return fail(reason, KILN_LIMIT_EXCEEDED, "a pass copies at most %d private tensors",
                    FORM_MAX_TRANSFERS);
    struct transfer *longer = realloc(*list, (*count + 1) * sizeof *longer);
    if (!longer)
        return fail(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
    transfer.host = region->kind == REGION_SHARED ? region->address + transfer.view.address : 0;
    transfer.device = device ? device + transfer.view.address : 0;
    longer[(*count)++] = transfer;
    *list = longer;
    return true;
}

/* Each stage is called for every private operand in turn. */
struct visit {
    struct form *form;
    struct binding *binding;
    const struct program_op *op;
    enum way way;
    int operand;
    struct use use;
};

static bool add_port(const struct visit *visit, struct error *reason) {
    struct binding *binding = visit->binding;
    const struct use *use = &visit->use;
    bool wanted = visit->way != WAY_BY_MEMBER || (use->is_written && !binding->addresses[use->region]);
    if (!wanted || !use_can_merge(binding, use) || binding_port_of(binding, use) >= 0)
        return true;
    struct tensor row = first_row(use);
    struct transfer port = {.region = use->region,
                            .view = use->view,
                            .size = dense_size(&row),
                            .row_stride = use->view.strides[0] * dtype_bits(row.dtype) / 8};
    return append(binding, port, &binding->ports, &binding->port_count, reason);
}

static bool add_parcel(const struct visit *visit, struct error *reason) {
    struct binding *binding = visit->binding;
    const struct use *use = &visit->use;
    if (binding->addresses[use->region] || binding_port_of(binding, use) >= 0 ||
        binding_parcel_of(binding, use) >= 0)
        return true;
    struct extent extent = extent_of(&use->view);
    int64_t size = extent.high - extent.low;
    struct transfer parcel = {
        .region = use->region,
        .view = {use->view.address + (uint64_t)extent.low, KILN_U8, 1, {size}, {1}},
        .size = (uint64_t)size,
    };
    parcel.place = (uint64_t)round_up((int64_t)binding->luggage_size, ROW_ALIGNMENT) +
                   parcel.view.address % ROW_ALIGNMENT;
    binding->luggage_size = parcel.place + parcel.size;
    if (binding->luggage_size > FORM_LUGGAGE_BYTES)
        return fail(reason, KILN_LIMIT_EXCEEDED,
                    "it brings the shared operands without rows to %" PRIu64
                    " bytes, and a pass copies %d; keep it in a device buffer",
                    binding->luggage_size, FORM_LUGGAGE_BYTES);
    return append(binding, parcel, &binding->parcels, &binding->parcel_count, reason);
}

static struct transfer *transfer_of(const struct binding *binding, const struct use *use) {
    int port = binding_port_of(binding, use), parcel = port < 0 ? binding_parcel_of(binding, use) : -1;
    return port >= 0 ? &binding->ports[port] : parcel >= 0 ? &binding->parcels[parcel] : NULL;
}

/* All of an output is copied back, so unless it is first written whole it must be gathered too. */
static bool note_use(const struct visit *visit, struct error *reason) {
    const struct use *use = &visit->use;
    struct transfer *transfer = transfer_of(visit->binding, use);
    if (!transfer)
        return true;
    struct tensor row = first_row(use);
    bool whole = dense_size(&row) == transfer->size;
    if (use->is_written && !whole && binding_port_of(visit->binding, use) < 0)
        return fail(reason, KILN_UNSUPPORTED, "it is an output in a shared buffer that is not dense");
    if (use->is_written && visit->binding->most_rows > 1 && use->has_rows &&
        (uint64_t)llabs(transfer->row_stride) < transfer->size)
        return fail(reason, KILN_UNSUPPORTED, "it is written, and is part of a view whose rows overlap");
    transfer->is_input |= !transfer->is_output && (use->is_read || !whole);
    transfer->is_output |= use->is_written;
    return true;
}

static bool clashes(const struct binding *binding, const struct transfer *list, size_t count,
                    const struct use *use, const struct transfer *own) {
    for (const struct transfer *other = list; count-- > 0; other++)
        if (other != own && (other->is_output || use->is_written) &&
            uses_overlap(binding, use, &(struct use){.region = other->region, .view = other->view}))
            return true;
    return false;
}

static bool check_apart(const struct visit *visit, struct error *reason) {
    const struct binding *binding = visit->binding;
    bool is_cache = visit->way == WAY_BY_SEQUENCE;
    const struct transfer *own = is_cache ? NULL : transfer_of(binding, &visit->use);
    if (clashes(binding, binding->ports, binding->port_count, &visit->use, own) ||
        clashes(binding, binding->parcels, binding->parcel_count, &visit->use, own))
        return fail(reason, KILN_UNSUPPORTED,
                    "it overlaps another view of its buffer, and one of them is written; use a temporary");
    return true;
}

static bool note_indices(const struct visit *visit, struct error *reason) {
    const struct call *call = &visit->op->call;
    struct index_fault range;
    if (visit->way != WAY_BY_ROWS || !call->op->index_range ||
        !call->op->index_range(call, visit->operand, &range))
        return true;
    struct port *port = &visit->form->ports[binding_port_of(visit->binding, &visit->use)];
    struct tensor row = first_row(&visit->use);
    if (dense_size(&row) != port->row_bytes)
        return fail(reason, KILN_UNSUPPORTED, "it holds indices, but is part of a wider operand");
    port->least = port->holds_indices ? larger(port->least, range.least) : range.least;
    port->most = port->holds_indices ? smaller(port->most, range.most) : range.most;
    port->holds_indices = true;
    return true;
}

static bool visit_all(struct form *form, struct binding *binding,
                      bool (*stage)(const struct visit *, struct error *), struct error *reason) {
    for (size_t i = 0; i < form->program.op_count; i++) {
        const struct program_op *op = &form->program.ops[i];
        for (int operand = 0; operand < op->call.op->operand_count; operand++) {
            if (op->regions[operand] < 0)
                continue;
            struct visit visit = {form, binding, op, form->ways[i], operand, use_of(binding, op, operand)};
            if (use_is_private(binding, &visit.use) && !stage(&visit, reason)) {
                error_prefix(reason, "%s: %s", op->call.op->name, op->call.op->operands[operand].name);
                return program_blame(op->number, reason);
            }
        }
    }
    return true;
}

static bool describe_ports(struct form *form, const struct binding *binding, struct error *reason) {
    form->ports = calloc(binding->port_count + 1, sizeof *form->ports);
    if (!form->ports)
        return fail(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
    for (; form->port_count < binding->port_count; form->port_count++) {
        const struct transfer *own = &binding->ports[form->port_count];
        struct port *port = &form->ports[form->port_count];
        port->row_bytes = own->size;
        port->pitch = own->size < SHORTEST_PADDED_ROW ? own->size
                                                      : (uint64_t)round_up((int64_t)own->size, ROW_ALIGNMENT);
        port->dtype = own->view.dtype;
        port->is_input = own->is_input;
        port->is_output = own->is_output;
    }
    return true;
}

bool form_find_transfers(struct form *form, struct binding *binding, struct error *reason) {
    return visit_all(form, binding, add_port, reason) && visit_all(form, binding, add_parcel, reason) &&
           visit_all(form, binding, note_use, reason) && visit_all(form, binding, check_apart, reason) &&
           describe_ports(form, binding, reason) && visit_all(form, binding, note_indices, reason);
}
