/* A runner: the plans of a workload's copies, single runs, and the fingerprint. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/measure/parts.h"
#include "kernels/ops/reference.h"
#include "protocol/clock.h"

enum {
    FINGERPRINT_ELEMENTS = 1 << 16 /* of bf16, about 25 differ between two orders of summing 4,096 terms */
};

/* A large GPU. No device does better by much, and it takes this long to start a launch and see it end. */
static const double FLOPS_A_SECOND = 1e15, BYTES_A_SECOND = 3e12, LAUNCH_SECONDS = 1.5e-6;
static const double ROUND_TRIP_SECONDS = 12e-6;
/* Beyond this, the costs of a first launch no longer show. */
static const double LONG_CALL_SECONDS = 0.05;

static bool plan_copy(struct runner *runner, int copy, struct error *error) {
    struct meter *meter = runner->workload->meter;
    struct call call = workload_call(runner->workload, copy);
    struct plan *plan = &runner->plans[copy];
    plan->scratch = (runner->scratch.size ? runner->scratch : meter->scratch).address;
    if (runner->plan ? runner->plan(runner->context, &call, plan, error)
                     : engine_plan(meter->engine, &call, plan, error))
        return true;
    plan_clear(plan);
    return false;
}

bool runner_plan_copies(struct runner *runner, int count, struct error *error) {
    for (; runner->planned < count; runner->planned++)
        if (!plan_copy(runner, runner->planned, error))
            return false;
    return true;
}

static bool plan_first(struct runner *runner, struct error *error) {
    struct meter *meter = runner->workload->meter;
    if (!runner_plan_copies(runner, 1, error))
        return false;
    uint64_t size = runner->plans[0].scratch_size;
    if (size <= meter->scratch.size)
        return true;
    if (size > meter->device->info.memory_size / 2)
        return fail(error, KILN_OUT_OF_MEMORY, "the call needs %.1f GB of scratch", (double)size / 1e9);
    plan_clear(&runner->plans[0]);
    return area_ensure(meter, &runner->scratch, size, error) && plan_copy(runner, 0, error);
}

bool runner_open(struct workload *workload, plan_fn *plan, void *context, struct runner **runner,
                 struct error *error) {
    struct runner *made = calloc(1, sizeof *made);
    if (made)
        *made = (struct runner){workload, plan, context,
                                .plans = calloc((size_t)workload->copies, sizeof *made->plans)};
    if (made && made->plans ? plan_first(made, error)
                            : fail(error, KILN_OUT_OF_MEMORY, "no host memory for a runner")) {
        *runner = made;
        return true;
    }
    runner_close(made);
    return false;
}

void runner_close(struct runner *runner) {
    if (!runner)
        return;
    if (runner->graph && !runner->workload->meter->is_lost)
        runner->graph->destroy(runner->graph);
    for (int i = 0; i < runner->planned; i++)
        plan_clear(&runner->plans[i]);
    area_release(runner->workload->meter, &runner->scratch);
    free(runner->plans);
    free(runner->lap);
    free(runner);
}

const struct variant *runner_variant(const struct runner *runner) {
    return runner->plans[0].variant;
}

static double least_seconds(const struct runner *runner) {
    struct op_cost cost = runner->workload->cost;
    return fmax(cost.flops / FLOPS_A_SECOND, cost.bytes / BYTES_A_SECOND) +
           (double)larger((int64_t)runner->plans[0].launch_count, 1) * LAUNCH_SECONDS;
}

bool runner_run(struct runner *runner, struct error *error) {
    struct meter *meter = runner->workload->meter;
    const struct plan *plan = &runner->plans[0];
    int64_t start = clock_ns();
    if (!meter_finish(meter, meter_launch(meter, plan->launches, plan->launch_count, error), error))
        return false;
    double seconds = (double)(clock_ns() - start) / NS_PER_S;
    seconds =
        fmax(seconds - (meter->device->info.poll_does_work ? 0 : ROUND_TRIP_SECONDS), least_seconds(runner));
    runner->estimate = runner->estimate > 0 ? fmin(runner->estimate, seconds) : seconds;
    return true;
}

/* A kernel's first launch may load it, or touch its workspace. */
bool runner_estimate(struct runner *runner, struct error *error) {
    if (runner->estimate == 0 && !runner_run(runner, error))
        return false;
    return runner->estimate < 2 * least_seconds(runner) || runner->estimate > LONG_CALL_SECONDS ||
           runner_run(runner, error);
}

static struct tensor first_row(const struct op *op, const struct tensor *tensor, int most_axes) {
    int axes = (int)smaller(op->specimen && op->specimen->row_axes ? op->specimen->row_axes : 1, most_axes);
    struct tensor row = *tensor;
    for (int axis = 0; axis < row.rank - axes; axis++)
        row.shape[axis] = 1;
    return row;
}

static uint64_t hash_row(uint64_t hash, const struct tensor *row) {
    size_t size = (size_t)dtype_size(row->dtype);
    for (int64_t i = 0, count = tensor_elements(row); i < count; i++) {
        uint64_t bits[2] = {0};
        memcpy(bits, host_element(row, element_offset(row, i)), size ? size : 1);
        hash ^= bits[0] + 3 * bits[1];
        hash = random_bits(&hash);
    }
    return hash;
}

/* The last run has the row's own content, and so puts it back. */
static bool run_shifted(struct runner *runner, const struct tensor *in, const struct tensor *out, int runs,
                        char *results, struct error *error) {
    struct meter *meter = runner->workload->meter;
    struct queue *queue = meter->queue;
    const struct plan *plan = &runner->plans[0];
    bool ok = true;
    for (int run = runs - 1; ok && run >= 0; run--)
        ok = (runs == 1 || queue->ops->copy(queue, COPY_TO_DEVICE, in->address,
                                            meter->pinned + (size_t)run * FINGERPRINT_SHIFT, extent_size(in),
                                            &meter->last_ticket, error)) &&
             meter_launch(meter, plan->launches, plan->launch_count, error) &&
             queue->ops->copy(queue, COPY_TO_HOST, lowest_address(out),
                              results + (size_t)run * extent_size(out), extent_size(out), &meter->last_ticket,
                              error);
    return meter_finish(meter, ok, error);
}

bool runner_fingerprint(struct runner *runner, uint64_t *hash, struct error *error) {
    struct workload *workload = runner->workload;
    struct meter *meter = workload->meter;
    struct call call = workload_call(workload, 0);
    const struct tensor *input = &call.operands[0], *output = input;
    while (!call.op->operands[output - call.operands].is_output)
        output++;
    struct tensor in = first_row(call.op, input, input->rank);
    struct tensor out = first_row(call.op, output, output->rank - (input->rank > 1));
    bool can_shift = input != output && !input->is_weights && !workload->contents[0].owned &&
                     !dtype_in(input->dtype, DTYPES_BLOCKED) && extent_of(input).low == 0;
    int runs =
        (int)clamp(FINGERPRINT_ELEMENTS / tensor_elements(&out), 1, can_shift ? MOST_FINGERPRINT_RUNS : 1);
    size_t in_size = runs > 1 ? extent_size(&in) + (size_t)runs * FINGERPRINT_SHIFT : 0;
    size_t results = (size_t)round_up((int64_t)in_size, DEVICE_ALIGNMENT);
    if (!meter_ensure_pinned(meter, results + (size_t)runs * extent_size(&out), error))
        return false;
    if (in_size)
        memcpy(meter->pinned, workload->contents[0].bytes, in_size);
    if (!run_shifted(runner, &in, &out, runs, meter->pinned + results, error))
        return false;
    *hash = 0;
    for (int run = 0; run < runs; run++) {
        struct tensor row = tensor_over(out, meter->pinned + results + (size_t)run * extent_size(&out));
        *hash = hash_row(*hash, &row);
    }
    return true;
}
