/* An entrant: the plans of a workload's copies, single runs, and the fingerprint. */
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

static bool plan_copy(struct entrant *entrant, int copy, struct error *error) {
    struct meter *meter = entrant->workload->meter;
    struct call call = workload_call(entrant->workload, copy);
    struct plan *plan = &entrant->plans[copy];
    plan->scratch = (entrant->scratch.size ? entrant->scratch : meter->scratch).address;
    if (entrant->plan ? entrant->plan(entrant->context, &call, plan, error)
                      : engine_plan(meter->engine, &call, plan, error))
        return true;
    plan_clear(plan);
    return false;
}

bool entrant_plan_copies(struct entrant *entrant, int count, struct error *error) {
    for (; entrant->planned < count; entrant->planned++)
        if (!plan_copy(entrant, entrant->planned, error))
            return false;
    return true;
}

static bool plan_first(struct entrant *entrant, struct error *error) {
    struct meter *meter = entrant->workload->meter;
    if (!entrant_plan_copies(entrant, 1, error))
        return false;
    uint64_t size = entrant->plans[0].scratch_size;
    if (size <= meter->scratch.size)
        return true;
    if (size > meter->device->info.memory_size / 2)
        return fail(error, KILN_OUT_OF_MEMORY, "the call needs %.1f GB of scratch", (double)size / 1e9);
    plan_clear(&entrant->plans[0]);
    return area_ensure(meter, &entrant->scratch, size, error) && plan_copy(entrant, 0, error);
}

bool entrant_open(struct workload *workload, plan_fn *plan, void *context, struct entrant **entrant,
                  struct error *error) {
    struct entrant *made = calloc(1, sizeof *made);
    if (made)
        *made = (struct entrant){workload, plan, context,
                                 .plans = calloc((size_t)workload->copies, sizeof *made->plans)};
    if (made && made->plans ? plan_first(made, error)
                            : fail(error, KILN_OUT_OF_MEMORY, "no host memory for an entrant")) {
        *entrant = made;
        return true;
    }
    entrant_close(made);
    return false;
}

void entrant_close(struct entrant *entrant) {
    if (!entrant)
        return;
    if (entrant->graph && !entrant->workload->meter->is_lost)
        entrant->graph->destroy(entrant->graph);
    for (int i = 0; i < entrant->planned; i++)
        plan_clear(&entrant->plans[i]);
    area_release(entrant->workload->meter, &entrant->scratch);
    free(entrant->plans);
    free(entrant->lap);
    free(entrant);
}

const struct variant *entrant_variant(const struct entrant *entrant) {
    return entrant->plans[0].variant;
}

static double least_seconds(const struct entrant *entrant) {
    struct op_cost cost = entrant->workload->cost;
    return fmax(cost.flops / FLOPS_A_SECOND, cost.bytes / BYTES_A_SECOND) +
           (double)larger((int64_t)entrant->plans[0].launch_count, 1) * LAUNCH_SECONDS;
}

bool entrant_run(struct entrant *entrant, struct error *error) {
    struct meter *meter = entrant->workload->meter;
    const struct plan *plan = &entrant->plans[0];
    int64_t start = clock_ns();
    if (!meter_finish(meter, meter_launch(meter, plan->launches, plan->launch_count, error), error))
        return false;
    double seconds = (double)(clock_ns() - start) / NS_PER_S;
    seconds =
        fmax(seconds - (meter->device->info.poll_does_work ? 0 : ROUND_TRIP_SECONDS), least_seconds(entrant));
    entrant->estimate = entrant->estimate > 0 ? fmin(entrant->estimate, seconds) : seconds;
    return true;
}

/* A kernel's first launch may load it, or touch its workspace. */
bool entrant_estimate(struct entrant *entrant, struct error *error) {
    if (entrant->estimate == 0 && !entrant_run(entrant, error))
        return false;
    return entrant->estimate < 2 * least_seconds(entrant) || entrant->estimate > LONG_CALL_SECONDS ||
           entrant_run(entrant, error);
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
static bool run_shifted(struct entrant *entrant, const struct tensor *in, const struct tensor *out, int runs,
                        char *results, struct error *error) {
    struct meter *meter = entrant->workload->meter;
    struct queue *queue = meter->queue;
    const struct plan *plan = &entrant->plans[0];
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

bool entrant_fingerprint(struct entrant *entrant, uint64_t *hash, struct error *error) {
    struct workload *workload = entrant->workload;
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
    if (!run_shifted(entrant, &in, &out, runs, meter->pinned + results, error))
        return false;
    *hash = 0;
    for (int run = 0; run < runs; run++) {
        struct tensor row = tensor_over(out, meter->pinned + results + (size_t)run * extent_size(&out));
        *hash = hash_row(*hash, &row);
    }
    return true;
}
