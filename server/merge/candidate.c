#include "server/merge/candidate.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "server/dispatch/workspace.h"
#include "server/merge/role.h"

struct candidate {
    struct role step;    /* for runs of one row, if any op then merges by sequence */
    struct role general; /* for the others */
    uint64_t addresses[];
};

static uint64_t device_address(const struct merger *merger, const struct buffer *buffer) {
    if (!buffer)
        return 0;
    return buffer->attached_at || (buffer->kind == BUFFER_SHARED && merger->resources->stages)
               ? buffer->attached_at
               : buffer->address;
}

static bool appends(const struct program *program) {
    for (size_t i = 0; i < program->op_count; i++)
        if (program->ops[i].call.op == &kv_append_op)
            return true;
    return false;
}

static void make_roles(struct candidate *candidate, struct merger *merger, const struct program *program,
                       struct error *reason) {
    int64_t most_rows = smaller(program->max_rows, FORM_MAX_ROWS);
    role_make(&candidate->general, merger, program, candidate->addresses, most_rows, reason);
    if (most_rows > 1 && appends(program))
        role_make(&candidate->step, merger, program, candidate->addresses, 1, &(struct error){0});
    if (candidate->step.blueprint && candidate->step.blueprint->form.layer_count == 0)
        role_clear(&candidate->step);
}

struct candidate *candidate_of_program(struct merger *merger, const struct program *program,
                                       struct buffer *const *buffers, struct error *reason) {
    struct candidate *candidate = calloc(1, sizeof *candidate + program->region_count * sizeof(uint64_t));
    if (!candidate) {
        error_set(reason, KILN_OUT_OF_MEMORY, "no host memory to work out how it merges");
        return NULL;
    }
    for (size_t i = 0; i < program->region_count; i++)
        candidate->addresses[i] = device_address(merger, buffers[i]);
    make_roles(candidate, merger, program, reason);
    if (candidate->general.blueprint || candidate->step.blueprint) {
        *reason = (struct error){0};
        return candidate;
    }
    free(candidate);
    return NULL;
}

struct offer candidate_offer(struct candidate *candidate, int64_t rows) {
    if (!candidate)
        return (struct offer){0};
    struct role *role = rows == 1 && candidate->step.blueprint ? &candidate->step : &candidate->general;
    if (!role->blueprint || rows < 1 || rows > role->blueprint->most_rows)
        return (struct offer){0};
    return (struct offer){candidate, role, role->blueprint, (int)rows, role->blueprint->form.layer_count > 0};
}

size_t candidate_member_ops(const struct candidate *candidate) {
    const struct role *role = candidate->step.blueprint ? &candidate->step : &candidate->general;
    return role->blueprint->form.member_op_count;
}

void candidate_destroy(struct candidate *candidate) {
    if (!candidate)
        return;
    role_clear(&candidate->step);
    role_clear(&candidate->general);
    free(candidate);
}

static bool only_vectors_are_private(const struct call *call) {
    for (int i = 0; i < call->op->operand_count; i++)
        if (tensor_present(&call->operands[i]) && !call->operands[i].is_weights &&
            call->operands[i].rank != 1)
            return false;
    return true;
}

/* Takes the first axis of each private operand for the rows. Their count, or 0 if they disagree. */
static int64_t mark_rows(struct program_op *op) {
    bool one_row = only_vectors_are_private(&op->call);
    int64_t rows = -1;
    for (int i = 0; i < op->call.op->operand_count; i++) {
        struct tensor *view = &op->call.operands[i];
        if (!tensor_present(view) || view->is_weights)
            continue;
        if (one_row)
            *view = (struct tensor){view->address,       view->dtype,           2,
                                    {1, view->shape[0]}, {0, view->strides[0]}, false};
        if (view->rank == 0 || (rows >= 0 && view->shape[0] != rows))
            return 0;
        rows = view->shape[0];
        op->row_operands |= 1U << i;
    }
    return rows;
}

static struct region region_of(const struct buffer *buffer) {
    enum region_kind kind = buffer->kind == BUFFER_WEIGHTS  ? REGION_WEIGHTS
                            : buffer->kind == BUFFER_SHARED ? REGION_SHARED
                                                            : REGION_DEVICE;
    return (struct region){.kind = kind, .address = buffer->address, .size = buffer->size};
}

/* An op that merges by rows leaves the binding no use for its program, so that may be this short-lived. */
struct offer offer_of_call(struct merger *merger, const struct call *call, struct buffer *const *buffers) {
    if (!call->op->is_product || !call->op->by_rows)
        return (struct offer){0};
    struct region regions[OP_MAX_OPERANDS] = {0};
    struct program_op op = {.call = *call};
    struct program program = {mark_rows(&op), regions, (size_t)call->op->operand_count, &op, 1};
    if (program.max_rows < 1 || program.max_rows >= FORM_MAX_ROWS)
        return (struct offer){0};
    memset(op.regions, -1, sizeof op.regions);
    for (int i = 0; i < call->op->operand_count; i++) {
        if (!buffers[i])
            continue;
        for (op.regions[i] = 0; buffers[op.regions[i]] != buffers[i];)
            op.regions[i]++;
        regions[i] = region_of(buffers[i]);
        op.call.operands[i].address -= workspace_address(buffers[i]);
    }
    struct candidate *candidate = candidate_of_program(merger, &program, buffers, &(struct error){0});
    struct offer offer = candidate_offer(candidate, program.max_rows);
    if (offer.role)
        offer.role->binding.program = NULL;
    else
        candidate_destroy(candidate);
    return offer;
}
