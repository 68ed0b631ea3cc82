/* A workload: a cell's operands in host memory, and copies of them on the device. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/parts.h"

enum {
    MOST_COPIES = 128,
    CACHED_COPIES = 8, /* of a cell that stays in the cache however many there are */
    /* Of memory, for operands such as experts, of which a call touches a part. A CPU fills it slowly. */
    MOST_ROTATIONS = 16,
    MOST_HOST_ROTATIONS = 4,
};

static bool own_content(struct content *content, uint64_t size, struct error *error) {
    content->owned = malloc(size + 1);
    if (!content->owned)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for %.0f MB of indices", (double)size / 1e6);
    content->bytes = memcpy(content->owned, content->bytes, size);
    content->period = size + 1;
    return true;
}

static void write_list(const struct tensor *tensor, const struct cell_list *list) {
    int64_t index = 0, value = 0;
    for (const struct cell_run *run = list->runs; run < list->runs + list->run_count; run++) {
        for (int32_t i = 0; i < run->repeats; i++) {
            value = run->is_step ? value + run->value : run->value;
            index_set(tensor, index++, value);
        }
    }
}

static bool make_contents(struct workload *workload, struct error *error) {
    struct meter *meter = workload->meter;
    const struct cell *cell = &workload->cell;
    const struct op *op = cell->call.op;
    bool is_arranged = op->specimen && op->specimen->arrange;
    uint32_t given = 0;
    for (int i = 0; i < cell->list_count; i++)
        given |= 1U << cell->lists[i].operand;
    for (int i = 0; i < op->operand_count; i++) {
        const struct tensor *tensor = &cell->call.operands[i];
        struct content *content = &workload->contents[i];
        if (!tensor_present(tensor) || !operand_needs_content(&op->operands[i]))
            continue;
        struct pattern_key key = {tensor->dtype, specimen_spread(&cell->call, i),
                                  meter->options.seed * OP_MAX_OPERANDS + (uint64_t)i};
        uint64_t size = extent_size(tensor), slack = (uint64_t)MOST_FINGERPRINT_RUNS * FINGERPRINT_SHIFT;
        bool is_own = given >> i & 1 || (is_arranged && dtype_in(tensor->dtype, DTYPES_INDEX));
        if (!pattern_find(&meter->patterns, key, size + slack, &content->bytes, &content->period, error) ||
            (is_own && !own_content(content, size, error)))
            return false;
        workload->host.operands[i] = tensor_over(*tensor, content->bytes);
    }
    for (int i = 0; i < cell->list_count; i++)
        write_list(&workload->host.operands[cell->lists[i].operand], &cell->lists[i]);
    if (is_arranged)
        op->specimen->arrange(&workload->host, given);
    return true;
}

static bool is_cold_with(const struct workload *workload, int64_t copies) {
    return 2 * (double)copies * workload->cost.bytes >= (double)workload->meter->options.rotation_bytes;
}

static int count_copies(const struct workload *workload) {
    const struct meter *meter = workload->meter;
    int64_t rotation = (int64_t)meter->options.rotation_bytes;
    int rotations = meter->device->info.reads_host_memory ? MOST_HOST_ROTATIONS : MOST_ROTATIONS;
    int64_t room = smaller(rotations * rotation, (int64_t)meter->device->info.memory_size / 4);
    int64_t most = clamp(room / (int64_t)workload->cell.size, 1, MOST_COPIES);
    if (!is_cold_with(workload, most))
        return (int)smaller(most, CACHED_COPIES);
    return (int)clamp((int64_t)ceil((double)rotation / workload->cost.bytes), 1, most);
}

struct call workload_call(const struct workload *workload, int copy) {
    return call_placed(&workload->cell.call,
                       workload->meter->operands.address + (uint64_t)copy * workload->cell.size);
}

/* Only the first period crosses the bus. */
static bool fill_operand(struct workload *workload, int operand, int copies, struct error *error) {
    struct meter *meter = workload->meter;
    const struct content *content = &workload->contents[operand];
    const struct tensor *tensor = &workload->cell.call.operands[operand];
    uint64_t first = meter->operands.address + lowest_address(tensor), size = extent_size(tensor);
    uint64_t period = (uint64_t)smaller((int64_t)content->period, (int64_t)size);
    bool ok = !period || meter->device->ops->write(meter->device, first, content->bytes, period, error);
    for (int copy = 0; ok && copy < copies; copy++) {
        uint64_t start = first + (uint64_t)copy * workload->cell.size;
        if (!period)
            ok = meter_poison(meter, start, size, error);
        for (uint64_t at = copy ? 0 : period; ok && period && at < size; at += period)
            ok = meter_copy(meter, first, start + at,
                            (uint64_t)smaller((int64_t)period, (int64_t)(size - at)), error);
    }
    return ok;
}

bool workload_reset(struct workload *workload, struct error *error) {
    const struct op *op = workload->cell.call.op;
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i].is_output && !fill_operand(workload, i, 1, error))
            return false;
    return true;
}

static bool check_worth(const struct meter *meter, const struct cell *cell, struct error *error) {
    const struct device_info *info = &meter->device->info;
    uint64_t limit = info->reads_host_memory ? info->memory_size / 2 : info->memory_size;
    if (cell->size > limit)
        return fail(error, KILN_OUT_OF_MEMORY, "the operands take %.1f GB, and %s has %.1f GB for them",
                    (double)cell->size / 1e9, info->spec, (double)limit / 1e9);
    for (int i = 0; i < cell->call.op->operand_count; i++) {
        const struct tensor *tensor = &cell->call.operands[i];
        if (tensor_present(tensor) && tensor_elements(tensor) == 0)
            return fail(error, KILN_BAD_SHAPE, "%s is %s, so there is nothing to measure",
                        cell->call.op->operands[i].name, shape_text(tensor).text);
    }
    return true;
}

static bool prepare(struct workload *workload, struct error *error) {
    struct meter *meter = workload->meter;
    if (patterns_are_many(meter->patterns))
        patterns_free(&meter->patterns);
    if (!make_contents(workload, error))
        return false;
    workload->cost = specimen_cost(&workload->host);
    workload->copies = count_copies(workload);
    int64_t size = workload->copies * (int64_t)workload->cell.size;
    /* With room to spare, later workloads seldom need more. */
    bool ok = area_ensure(meter, &meter->operands,
                          (uint64_t)round_up(size, 2 * (int64_t)meter->options.rotation_bytes), error) ||
              area_ensure(meter, &meter->operands, (uint64_t)size, error);
    for (int i = 0; ok && i < workload->cell.call.op->operand_count; i++)
        ok = fill_operand(workload, i, workload->copies, error);
    struct error ignored;
    return meter_settle(meter, ok ? error : &ignored) && ok;
}

bool workload_open(struct meter *meter, const struct cell *cell, struct workload **workload,
                   struct error *error) {
    if (meter->has_workload)
        return fail(error, KILN_INVALID_ARGUMENT, "a meter has one workload at a time");
    if (!check_worth(meter, cell, error))
        return false;
    struct workload *made = calloc(1, sizeof *made);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a workload");
    made->meter = meter;
    made->cell = *cell;
    made->host = cell->call;
    meter->has_workload = true;
    if (!prepare(made, error)) {
        workload_close(made);
        return false;
    }
    *workload = made;
    return true;
}

void workload_close(struct workload *workload) {
    if (!workload)
        return;
    workload->meter->has_workload = false;
    standard_free(workload->standard);
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        free(workload->contents[i].owned);
    free(workload);
}

struct op_cost workload_cost(const struct workload *workload) {
    return workload->cost;
}

bool workload_is_cold(const struct workload *workload) {
    return is_cold_with(workload, workload->copies);
}
