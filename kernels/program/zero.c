/* Temporaries lie in scratch, which holds other tenants' old bytes. One that may be read where it has not
 * been written is filled with zeros before its first use. */
#include <stdlib.h>

#include "kernels/core/overlap.h"
#include "kernels/program/recording.h"
#include "protocol/dtype.h"

enum {
    MOST_TILES = 32
};

struct tile {
    const struct tensor *tensor;
    bool has_rows;
};

/* What has been written of a temporary so far. */
struct coverage {
    struct tile tiles[MOST_TILES]; /* no two share an element */
    int tile_count;
    uint64_t bits; /* that they cover at every row count, scaled to max_rows */
    bool needs_fill;
};

static uint64_t bits_of(const struct tensor *tensor) {
    return (uint64_t)tensor_elements(tensor) * (uint64_t)dtype_bits(tensor->dtype);
}

static bool is_full(const struct coverage *coverage, const struct region *region) {
    return coverage->bits == region->size * 8;
}

/* Whether the tile has no gaps, and holds all of the view. */
static bool encloses(const struct tensor *tile, const struct tensor *view) {
    struct extent outer, inner;
    int64_t distance = (int64_t)(view->address - tile->address);
    return tensor_extent(tile, &outer) && tensor_extent(view, &inner) &&
           bits_of(tile) == (uint64_t)(outer.high - outer.low) * 8 && distance + inner.low >= outer.low &&
           distance + inner.high <= outer.high;
}

static bool tile_covers(struct tile tile, struct tile view) {
    if (tile.has_rows)
        return view.has_rows && view.tensor->rank == tile.tensor->rank && same_view(tile.tensor, view.tensor);
    return same_view(tile.tensor, view.tensor) || encloses(tile.tensor, view.tensor);
}

static void note_read(struct coverage *coverage, struct tile view) {
    for (int i = 0; i < coverage->tile_count; i++)
        if (tile_covers(coverage->tiles[i], view))
            return;
    coverage->needs_fill = true;
}

static void note_write(struct coverage *coverage, const struct region *region, struct tile view) {
    if (coverage->tile_count == MOST_TILES)
        return;
    for (int i = 0; i < coverage->tile_count; i++)
        if (overlap_between(coverage->tiles[i].tensor, view.tensor) != OVERLAP_NONE)
            return;
    coverage->tiles[coverage->tile_count++] = view;
    if (view.has_rows == (region->row_size != 0))
        coverage->bits += bits_of(view.tensor);
}

static void note_operands(const struct program *program, const struct program_op *op, bool reads,
                          struct coverage *coverages) {
    for (int i = 0; i < op->call.op->operand_count; i++) {
        struct tile view = {&op->call.operands[i], operand_has_rows(op, i)};
        if (op->regions[i] < 0 || operand_needs_content(&op->call.op->operands[i]) != reads)
            continue;
        const struct region *region = &program->regions[op->regions[i]];
        if (region->kind != REGION_TEMPORARY || tensor_elements(view.tensor) == 0)
            continue;
        struct coverage *coverage = &coverages[op->regions[i]];
        if (coverage->needs_fill || is_full(coverage, region))
            continue;
        if (reads)
            note_read(coverage, view);
        else
            note_write(coverage, region, view);
    }
}

/* The whole temporary, in the widest elements that divide it. */
static struct tensor whole_view(const struct region *region, int64_t max_rows) {
    uint64_t size = region->row_size ? region->row_size : region->size;
    kiln_dtype dtype = size % 4 == 0 ? KILN_F32 : size % 2 == 0 ? KILN_F16 : KILN_U8;
    struct tensor view = {.dtype = dtype};
    if (region->row_size)
        view.shape[view.rank++] = max_rows;
    view.shape[view.rank++] = (int64_t)size / dtype_size(dtype);
    tensor_make_dense(&view);
    return view;
}

static bool make_fill(const struct program *program, int32_t region, int32_t number, struct program_op *op,
                      struct error *error) {
    struct tensor view = whole_view(&program->regions[region], program->max_rows);
    recording_start_op(op, number);
    if (call_init(&op->call, "fill", error) && call_set_text(&op->call, "value", "0", error) &&
        call_set_operand(&op->call, "out", &view, error)) {
        int out = op_operand_index(op->call.op, "out");
        op->regions[out] = region;
        op->row_operands = program->regions[region].row_size ? 1U << out : 0;
        if (recording_check_op(program, op, error))
            return true;
    }
    error_prefix(error, "zeroing a temporary");
    return program_blame(number, error);
}

static bool write_ops(const struct program *program, struct coverage *coverages, struct program_op *ops,
                      struct error *error) {
    for (size_t i = 0; i < program->op_count; i++) {
        const struct program_op *op = &program->ops[i];
        for (int operand = 0; operand < op->call.op->operand_count; operand++) {
            int32_t region = op->regions[operand];
            if (region < 0 || !coverages[region].needs_fill)
                continue;
            coverages[region].needs_fill = false;
            if (!make_fill(program, region, op->number, ops++, error))
                return false;
        }
        *ops++ = *op;
    }
    return true;
}

static bool insert_fills(struct program *program, struct coverage *coverages, struct error *error) {
    size_t count = program->op_count;
    for (size_t i = 0; i < program->region_count; i++)
        count += coverages[i].needs_fill;
    if (count == program->op_count)
        return true;
    struct program_op *ops = malloc(count * sizeof *ops);
    if (!ops)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a program");
    if (!write_ops(program, coverages, ops, error)) {
        free(ops);
        return false;
    }
    free(program->ops);
    program->ops = ops;
    program->op_count = count;
    return true;
}

bool zero_temporaries(struct program *program, struct error *error) {
    struct coverage *coverages = calloc(program->region_count + 1, sizeof *coverages);
    if (!coverages)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a program");
    int64_t most_steps = overlap_steps() + RECORDING_OVERLAP_STEPS;
    for (size_t i = 0; i < program->op_count; i++) {
        note_operands(program, &program->ops[i], true, coverages);
        if (overlap_steps() <= most_steps) /* a write that goes unnoted only costs a fill */
            note_operands(program, &program->ops[i], false, coverages);
    }
    bool inserted = insert_fills(program, coverages, error);
    free(coverages);
    return inserted;
}
