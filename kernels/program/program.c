#include "kernels/program/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/device.h"

enum {
    REGION_SPACING_BITS = 56, /* further than any view reaches */
    MOST_LIVE = 128
};

struct tensor program_operand(const struct program_op *op, int operand, int64_t rows) {
    struct tensor tensor = op->call.operands[operand];
    if (!operand_has_rows(op, operand))
        return tensor;
    tensor.shape[0] = rows;
    if (rows == 1)
        tensor.strides[0] = 0;
    if (rows == 0)
        memset(tensor.strides, 0, sizeof tensor.strides);
    return tensor;
}

static void bind_rows(const struct program_op *op, int64_t rows, struct call *call) {
    *call = op->call;
    for (int i = 0; i < call->op->operand_count; i++)
        if (operand_has_rows(op, i))
            call->operands[i] = program_operand(op, i, rows);
}

void program_bind(const struct program_op *op, int64_t rows, const uint64_t *addresses, struct call *call) {
    bind_rows(op, rows, call);
    for (int i = 0; i < call->op->operand_count; i++)
        if (op->regions[i] >= 0)
            call->operands[i].address += addresses[op->regions[i]];
}

/* Overlap is judged by address, so each of the op's regions gets a range to itself. */
bool program_check_op(const struct program_op *op, int64_t rows, struct error *error) {
    struct call call;
    bind_rows(op, rows, &call);
    for (int i = 0; i < call.op->operand_count; i++) {
        int first = 0;
        while (op->regions[first] != op->regions[i])
            first++;
        if (op->regions[i] >= 0)
            call.operands[i].address += (uint64_t)(first + 1) << REGION_SPACING_BITS;
    }
    return call_check(&call, error);
}

bool program_blame(int32_t number, struct error *error) {
    error_prefix(error, "op %" PRId32, number);
    return false;
}

/* `live` lists the temporaries that hold memory above the floor, by rising offset. When it is full, the floor
 * rises above them all and their memory is never used again, which keeps the search linear. */
struct layout {
    const struct program *program;
    int64_t rows;
    uint64_t *offsets, floor, size;
    size_t live_count;
    int32_t live[MOST_LIVE];
    int32_t last_use[PROGRAM_MAX_REGIONS];
};

#define UNPLACED UINT64_MAX

static uint64_t size_of(const struct layout *layout, int32_t index) {
    const struct region *region = &layout->program->regions[index];
    uint64_t size = region->row_size ? region->row_size * (uint64_t)layout->rows : region->size;
    return (uint64_t)round_up((int64_t)size, DEVICE_ALIGNMENT);
}

/* Takes the lowest gap that is large enough. */
static void place(struct layout *layout, int32_t index, int32_t now) {
    int32_t *live = layout->live;
    size_t kept = 0, at = 0;
    for (size_t i = 0; i < layout->live_count; i++)
        if (layout->last_use[live[i]] >= now)
            live[kept++] = live[i];
    if (kept == MOST_LIVE) {
        layout->floor = layout->size;
        kept = 0;
    }
    uint64_t offset = layout->floor, size = size_of(layout, index);
    for (; at < kept && layout->offsets[live[at]] < offset + size; at++)
        offset = layout->offsets[live[at]] + size_of(layout, live[at]);
    memmove(live + at + 1, live + at, (kept - at) * sizeof *live);
    live[at] = index;
    layout->live_count = kept + 1;
    layout->offsets[index] = offset;
    if (offset + size > layout->size)
        layout->size = offset + size;
}

static bool is_temporary(const struct program *program, int32_t index) {
    return index >= 0 && program->regions[index].kind == REGION_TEMPORARY;
}

static void find_last_uses(struct layout *layout) {
    const struct program *program = layout->program;
    for (size_t i = 0; i < program->op_count; i++) {
        const struct program_op *op = &program->ops[i];
        for (int operand = 0; operand < op->call.op->operand_count; operand++) {
            if (!is_temporary(program, op->regions[operand]))
                continue;
            layout->last_use[op->regions[operand]] = (int32_t)i;
            layout->offsets[op->regions[operand]] = UNPLACED;
        }
    }
}

uint64_t program_lay_out(const struct program *program, int64_t rows, uint64_t *offsets) {
    struct layout layout; /* its list is too long to zero */
    layout.program = program;
    layout.rows = rows;
    layout.offsets = offsets;
    layout.floor = layout.size = layout.live_count = 0;
    for (size_t i = 0; i < program->region_count; i++)
        if (is_temporary(program, (int32_t)i))
            offsets[i] = 0;
    find_last_uses(&layout);
    for (size_t i = 0; i < program->op_count; i++) {
        const struct program_op *op = &program->ops[i];
        for (int operand = 0; operand < op->call.op->operand_count; operand++)
            if (is_temporary(program, op->regions[operand]) && offsets[op->regions[operand]] == UNPLACED)
                place(&layout, op->regions[operand], (int32_t)i);
    }
    return layout.size;
}

void program_clear(struct program *program) {
    free(program->regions);
    free(program->ops);
    *program = (struct program){0};
}
