/* Choosing how each op of a program merges. */
#include "kernels/program/form_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_EFFORT = 20000000
};

static const char *operand_obstacle(const struct binding *binding, size_t index, int operand) {
    const struct program_op *op = &binding->program->ops[index];
    struct use use = use_of(binding, op, operand);
    struct index_fault range;
    if (!use.has_rows)
        return use.view.is_weights ? NULL : "is not weights, and its first axis is not the rows";
    if (!use_can_merge(binding, &use))
        return "has rows that are not dense, or that lie in weights or in a temporary without rows";
    if (op->call.op->index_range && op->call.op->index_range(&op->call, operand, &range) &&
        !use_is_host_input(binding, &use, index))
        return "holds indices that are not an input in a shared buffer";
    return NULL;
}

/* A pass may have more rows than the program was checked for. */
static bool holds_for_any_rows(const struct program_op *op) {
    struct call call = op->call;
    struct tensor outputs[OP_MAX_OPERANDS] = {0};
    for (int i = 0; i < call.op->operand_count; i++)
        call.operands[i] = program_operand(op, i, FORM_MAX_ROWS);
    return call.op->infer(&call, outputs, &(struct error){0}) && call.op->by_rows(&call, op->row_operands);
}

static bool merges_by_rows(const struct binding *binding, size_t index, struct error *reason) {
    const struct program_op *op = &binding->program->ops[index];
    const struct op *kind = op->call.op;
    if (op->call.variant[0] || op->call.knob_count)
        return fail(reason, KILN_UNSUPPORTED, "it chooses its own kernel or launch parameters");
    if (!kind->by_rows)
        return fail(reason, KILN_UNSUPPORTED, "it does not work row by row");
    for (int i = 0; i < kind->operand_count; i++) {
        const char *obstacle = op->regions[i] < 0 ? NULL : operand_obstacle(binding, index, i);
        if (obstacle)
            return fail(reason, KILN_UNSUPPORTED, "%s %s", kind->operands[i].name, obstacle);
    }
    return holds_for_any_rows(op) ||
           fail(reason, KILN_UNSUPPORTED, "with these shapes and parameters, a row depends on the others");
}

static double product_bytes(const struct program_op *op) {
    if (!op->call.op->is_product)
        return 0;
    struct call call = op->call;
    for (int i = 0; i < call.op->operand_count; i++)
        call.operands[i] = program_operand(op, i, 1);
    return call.op->cost(&call).bytes;
}

/* A pass pays when most of what its products read is read once for all members. */
static bool choose_ways(struct form *form, struct binding *binding, struct error *reason) {
    const struct program *program = binding->program;
    double merged = 0, apart = 0, largest_apart = 0;
    error_set(reason, KILN_UNSUPPORTED, "it has no matrix product");
    for (size_t i = 0, taken; i < program->op_count; i += taken) {
        const struct program_op *op = &program->ops[i];
        size_t index = form->program.op_count;
        binding->sources[index] = (int32_t)i;
        taken = binding->most_rows == 1 ? form_match_decode(form, binding, i) : 0;
        if (taken)
            continue;
        taken = 1;
        struct error obstacle;
        bool by_rows = merges_by_rows(binding, i, &obstacle);
        double bytes = product_bytes(op);
        form->program.ops[form->program.op_count++] = *op;
        form->ways[index] = by_rows ? WAY_BY_ROWS : WAY_BY_MEMBER;
        form->member_op_count += !by_rows;
        *(by_rows ? &merged : &apart) += bytes;
        if (!by_rows && bytes > largest_apart) {
            largest_apart = bytes;
            *reason = obstacle;
            error_prefix(reason, "op %" PRId32 ": %s", op->number, op->call.op->name);
        }
    }
    return merged > 0 && merged >= apart;
}

bool form_make(struct form *form, struct binding *binding, struct error *reason) {
    size_t ops = binding->program->op_count + 1, layers = ops / 2 + 1;
    form->program.ops = malloc(ops * sizeof *form->program.ops);
    form->ways = calloc(ops, sizeof *form->ways);
    form->layers = calloc(layers, sizeof *form->layers);
    form->page_sizes = calloc(layers, sizeof *form->page_sizes);
    binding->sources = calloc(ops, sizeof *binding->sources);
    binding->tables = calloc(layers, sizeof *binding->tables);
    binding->origins = calloc(layers, sizeof *binding->origins);
    if (!form->program.ops || !form->ways || !form->layers || !form->page_sizes || !binding->sources ||
        !binding->tables || !binding->origins)
        return fail(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
    int64_t effort_left = MOST_EFFORT;
    binding->effort_left = &effort_left;
    bool possible = choose_ways(form, binding, reason) && form_find_transfers(form, binding, reason);
    binding->effort_left = NULL;
    if (effort_left < 0)
        return fail(reason, KILN_LIMIT_EXCEEDED,
                    "its views are too many and too tangled to work out how it merges");
    return possible && form_strip(form, binding, reason);
}

static bool same_bytes(const void *one, size_t size, const void *other, size_t other_size) {
    return size == other_size && memcmp(one, other, size) == 0;
}

#define SAME_LIST(list, count)                                                                               \
    same_bytes(one->list, one->count * sizeof *one->list, other->list, other->count * sizeof *one->list)

bool form_equal(const struct form *one, const struct form *other) {
    return SAME_LIST(ways, program.op_count) && SAME_LIST(ports, port_count) &&
           SAME_LIST(layers, layer_count) && SAME_LIST(page_sizes, table_count) &&
           SAME_LIST(program.regions, program.region_count) && SAME_LIST(program.ops, program.op_count);
}

void form_clear(struct form *form) {
    program_clear(&form->program);
    free(form->ways);
    free(form->ports);
    free(form->layers);
    free(form->page_sizes);
    *form = (struct form){0};
}

void binding_clear(struct binding *binding) {
    free(binding->sources);
    free(binding->ports);
    free(binding->parcels);
    free(binding->tables);
    free(binding->origins);
    *binding = (struct binding){0};
}

static uint64_t private_address(const struct binding *binding, const struct use *use, uint64_t luggage) {
    if (binding->addresses[use->region])
        return binding->addresses[use->region] + use->view.address;
    const struct transfer *parcel = &binding->parcels[binding_parcel_of(binding, use)];
    return luggage + parcel->place + (use->view.address - parcel->view.address);
}

void form_bind_member(const struct form *form, const struct binding *binding, size_t index, struct seat seat,
                      struct call *call) {
    const struct program_op *shared = &form->program.ops[index];
    const struct program_op *own = &binding->program->ops[binding->sources[index]];
    *call = own->call;
    for (int i = 0; i < call->op->operand_count; i++) {
        int32_t region = shared->regions[i];
        if (region >= 0) {
            call->operands[i] = program_operand(shared, i, seat.rows);
            call->operands[i].address +=
                seat.addresses[region] + (uint64_t)seat.first_row * form->program.regions[region].row_size;
        } else if (own->regions[i] >= 0) {
            struct use use = use_of(binding, own, i);
            call->operands[i] = program_operand(own, i, seat.rows);
            call->operands[i].address = private_address(binding, &use, seat.luggage);
        }
    }
}
