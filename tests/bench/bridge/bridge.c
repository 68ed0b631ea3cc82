#include "tests/bench/bridge/bridge.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/core/index_fault.h"
#include "kernels/gpu/gpu.h"
#include "kernels/table/engine.h"
#include "protocol/dtype.h"

static struct {
    struct engine *engine;
    struct queue *queue;
    uint64_t cursors, scratch, scratch_size, ticket;
    struct call call;
    struct error error;
} bridge;

const char *bridge_error(void) {
    return bridge.error.message;
}

static void print_notice(const char *message) {
    fprintf(stderr, "# %s\n", message);
}

bool bridge_open(const char *device_spec, const char *tables_dir, const char *objects_dir, int cpu_threads,
                 uint64_t scratch_size) {
    struct engine_options options = {
        .device = device_spec,
        .tables_dir = tables_dir,
        .device_options = {.objects_dir = objects_dir, .cpu_threads = cpu_threads},
        .notice = print_notice};
    if (!engine_open(&options, &bridge.engine, &bridge.error))
        return false;
    struct device *device = engine_device(bridge.engine);
    bridge.scratch_size = scratch_size;
    return device->ops->create_queue(device, &bridge.queue, &bridge.error) &&
           device->ops->reserve(device, DEVICE_CURSORS_SIZE, &bridge.cursors, &bridge.error) &&
           device->ops->reserve(device, scratch_size, &bridge.scratch, &bridge.error);
}

const char *bridge_device_name(void) {
    return engine_device(bridge.engine)->info.name;
}

void *bridge_stream(void) {
    return gpu_queue_stream(bridge.queue);
}

bool bridge_begin(const char *op) {
    return call_init(&bridge.call, op, &bridge.error);
}

bool bridge_operand(const char *name, uint64_t address, const char *dtype, int rank, const int64_t *shape,
                    const int64_t *strides, bool is_weights) {
    kiln_tensor view = {.dtype = dtype_from_name(dtype), .rank = rank};
    for (int axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = strides[axis];
    }
    struct tensor tensor;
    if (!tensor_describe(&tensor, &view, &bridge.error))
        return false;
    tensor.address = address;
    tensor.is_weights = is_weights;
    return call_set_operand(&bridge.call, name, &tensor, &bridge.error);
}

bool bridge_param(const char *name, const char *text) {
    return call_set_text(&bridge.call, name, text, &bridge.error);
}

struct plan *bridge_plan(void) {
    struct plan *plan = malloc(sizeof *plan);
    if (!plan)
        abort();
    *plan = (struct plan){.scratch = bridge.scratch};
    if (call_check(&bridge.call, &bridge.error) &&
        engine_plan(bridge.engine, &bridge.call, plan, &bridge.error) &&
        (plan->scratch_size <= bridge.scratch_size ||
         fail(&bridge.error, KILN_LIMIT_EXCEEDED, "the plan needs %lu bytes of scratch", plan->scratch_size)))
        return plan;
    bridge_free(plan);
    return NULL;
}

const char *bridge_variant(const struct plan *plan) {
    return plan->variant ? plan->variant->name : "";
}

uint64_t bridge_scratch_size(const struct plan *plan) {
    return plan->scratch_size;
}

bool bridge_launch(const struct plan *plan) {
    for (size_t i = 0; i < plan->launch_count; i++)
        if (!bridge.queue->ops->launch(bridge.queue, plan->launches[i], bridge.cursors, false, &bridge.ticket,
                                       &bridge.error))
            return false;
    return true;
}

bool bridge_wait(void) {
    struct queue *queue = bridge.queue;
    struct queue_progress progress = {0};
    bool ok = queue->ops->flush(queue, &bridge.error);
    while (ok && progress.finished < bridge.ticket && !progress.stopped)
        ok = queue->ops->poll(queue, &progress, &bridge.error);
    if (!ok || !progress.stopped)
        return ok;
    return queue->ops->reopen(queue, &bridge.error) &&
           fail(&bridge.error, KILN_BAD_INDEX, "an index is %ld, out of its range", progress.fault.value);
}

void bridge_free(struct plan *plan) {
    plan_clear(plan);
    free(plan);
}
