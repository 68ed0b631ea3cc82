/* A stage's launches. */
#include "server/merge/stage.h"

#include <inttypes.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/decode_step.h"
#include "kernels/ops/rope_problem.h"
#include "protocol/clock.h"
#include "server/dispatch/workspace.h"

static const struct buffer *last_scratch(const struct stage *stage) {
    return stage->scratch_count ? stage->scratches[stage->scratch_count - 1] : NULL;
}

static bool add_scratch(struct stage *stage, uint64_t needed, struct error *error) {
    struct resources *resources = stage->merger->resources;
    const struct buffer *last = last_scratch(stage);
    uint64_t size = (uint64_t)larger((int64_t)needed, last ? 2 * (int64_t)last->size : DEVICE_CURSORS_SIZE);
    if (needed > resources->config->scratch || stage->scratch_count == STAGE_SCRATCHES)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "it needs %" PRIu64 " bytes of scratch; the limit is %" PRIu64, needed,
                    resources->config->scratch);
    if (!buffer_allocate(&resources->store, BUFFER_SCRATCH, size, &stage->scratches[stage->scratch_count],
                         error))
        return false;
    stage->scratch_count++;
    stage->bytes += size;
    return true;
}

bool stage_plan_call(struct stage *stage, const struct call *call, struct plan *plan, struct op_cost *cost,
                     struct error *error) {
    for (;;) {
        const struct buffer *scratch = last_scratch(stage);
        struct plan part = {.scratch = (scratch ? scratch : stage->arena)->address};
        if (!engine_plan(stage->merger->resources->engine, call, &part, error))
            return false;
        uint64_t needed = part.scratch_size;
        if (needed <= (scratch ? scratch->size : 0)) {
            struct op_cost own = call->op->cost(call);
            *cost = (struct op_cost){cost->flops + own.flops, cost->bytes + own.bytes};
            plan->scratch = part.scratch;
            bool absorbed = plan_expect(plan, own.flops, own.bytes, error) && plan_absorb(plan, &part, error);
            plan_clear(&part);
            return absorbed;
        }
        plan_clear(&part);
        if (!add_scratch(stage, needed, error))
            return false;
    }
}

static struct tensor dense(uint64_t address, kiln_dtype dtype, int rank, int64_t rows, int64_t columns) {
    struct tensor tensor = {.address = address, .dtype = dtype, .rank = rank, .shape = {rows, columns}};
    tensor_make_dense(&tensor);
    return tensor;
}

/* Layers with equal frequencies share those of the first. */
static bool set_frequencies(struct stage *stage, size_t index, struct call *call, struct error *error) {
    const struct layer *layers = stage->blueprint->form.layers, *layer = &layers[index];
    struct device *device = stage->merger->resources->store.device;
    size_t first = 0;
    while (layers[first].rope_pairs != layer->rope_pairs || layers[first].ratio != layer->ratio)
        first++;
    uint64_t address = stage->image + stage->layout.image_size + first * STAGE_FREQUENCY_BYTES;
    call->operands[DECODE_FREQUENCIES] = dense(address, KILN_F32, 1, layer->rope_pairs, 0);
    if (first < index)
        return true;
    float frequencies[DECODE_MAX_SIZE / 2];
    for (int pair = 0; pair < layer->rope_pairs; pair++)
        frequencies[pair] = rope_frequency(layer->ratio, pair);
    return device->ops->write(device, address, frequencies, (size_t)layer->rope_pairs * sizeof(float), error);
}

static bool complete_step(struct stage *stage, struct call *call, struct error *error) {
    const struct stage_layout *layout = &stage->layout;
    size_t index = stage->planned_layers++, rows = (size_t)stage->size.rows;
    const struct layer *layer = &stage->blueprint->form.layers[index];
    uint64_t sequences = layout->sequences + (size_t)layer->table * rows * sizeof(struct decode_sequence);
    uint64_t origins = layout->origins + index * rows * sizeof(struct decode_origin);
    int64_t pages = (int64_t)((layout->image_size - layout->pages) / sizeof(int32_t));
    call->operands[DECODE_SEQUENCES] = dense(stage->image + sequences, KILN_I32, 2, stage->size.rows, 4);
    call->operands[DECODE_ORIGINS] = dense(stage->image + origins, KILN_I64, 2, stage->size.rows, 2);
    call->operands[DECODE_PAGES] = dense(stage->image + layout->pages, KILN_I32, 1, pages, 0);
    call->params[DECODE_MOST_KEYS].integer = stage->size.keys;
    return layer->rope_pairs == 0 || set_frequencies(stage, index, call, error);
}

static bool plan_op(struct stage *stage, size_t index, struct error *error) {
    const struct form *form = &stage->blueprint->form;
    const struct program_op *op = &form->program.ops[index];
    struct call call;
    if (form->ways[index] == WAY_BY_MEMBER)
        return true;
    program_bind(op, stage->size.rows, stage->addresses, &call);
    if (!(form->ways[index] == WAY_BY_SEQUENCE ? complete_step(stage, &call, error)
                                               : call_check(&call, error)) ||
        !stage_plan_call(stage, &call, &stage->plan, &stage->cost, error))
        return false;
    tally_add(&stage->tally, &stage->merger->resources->census, &call);
    return true;
}

static bool plan_shuttle(struct stage *stage, uint64_t list, uint32_t most_pieces, struct error *error) {
    struct device *device = stage->merger->resources->store.device;
    return device->ops->plan_shuttle(device, (uintptr_t)stage->pinned + list, most_pieces, &stage->plan,
                                     error);
}

bool stage_plan(struct stage *stage, int64_t until, struct error *error) {
    const struct stage_layout *layout = &stage->layout;
    size_t op_count = stage->blueprint->form.program.op_count;
    if (stage->planned_ops == 0 && !plan_shuttle(stage, layout->gather_list, layout->most_gathered, error))
        return false;
    do {
        if (!plan_op(stage, stage->planned_ops, error))
            return false;
        stage->op_ends[stage->planned_ops++] = stage->plan.launch_count;
    } while (stage->planned_ops < op_count && clock_ns() < until);
    if (stage->planned_ops < op_count)
        return true;
    stage->is_planned = true;
    return plan_shuttle(stage, layout->scatter_list, layout->most_scattered, error) &&
           plan_end_segment(&stage->plan, error);
}
