#include "tests/bench/cpu_workload.h"

#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/cpu/memory.h"
#include "kernels/ops/gemm_problem.h"
#include "kernels/table/forced.h"
#include "protocol/dtype.h"
#include "protocol/half.h"

enum {
    PAGE_SIZE = 4096,
    SCRATCH_SIZE = 96 << 20,
};

static void *take(struct workload *load, size_t size) {
    void *block = load->memory + load->used;
    load->used += (size_t)round_up((int64_t)size, PAGE_SIZE);
    return block;
}

static void fill(kiln_dtype dtype, void *ours, float *peers, size_t count, uint64_t *state) {
    for (size_t i = 0; i < count; i++) {
        peers[i] = random_value(state);
        if (dtype == KILN_F32) {
            ((float *)ours)[i] = peers[i];
        } else {
            ((uint16_t *)ours)[i] = bf16_from_f32(peers[i]);
            peers[i] = bf16_to_f32(((uint16_t *)ours)[i]);
        }
    }
}

void workload_create(struct workload *load, const struct cell *cell, struct engine *engine,
                     const struct openblas *blas) {
    size_t a = (size_t)cell->m * cell->k, b = (size_t)cell->k * cell->n, out = (size_t)cell->m * cell->n;
    size_t ours = (size_t)dtype_size(cell->dtype), peers = sizeof(float);
    *load = (struct workload){.cell = cell, .engine = engine, .blas = blas};
    load->copies = cell->m <= GEMM_INVARIANT_ROWS ? copies_past_cache(b * ours) : 1;
    load->size = (a + b * load->copies) * (ours + peers) + 2 * out * peers + SCRATCH_SIZE + (1 << 20);

    struct device *device = engine_device(engine);
    struct error error;
    uint64_t address = 0;
    require(device->ops->reserve(device, load->size, &address, &error), &error);
    require(device->ops->create_queue(device, &load->queue, &error), &error);
    load->memory = memory_at(address);
    load->cursors = take(load, DEVICE_CURSORS_SIZE);
    load->scratch = take(load, SCRATCH_SIZE);
    load->out = memset(take(load, out * peers), 0xff, out * peers);
    load->peer_out = memset(take(load, out * peers), 0xff, out * peers);
    load->a = take(load, a * ours);
    load->peer_a = take(load, a * peers);
    load->b[0] = take(load, b * ours);
    load->peer_b[0] = take(load, b * peers);
    uint64_t state = 1;
    fill(cell->dtype, load->a, load->peer_a, a, &state);
    fill(cell->dtype, load->b[0], load->peer_b[0], b, &state);
    for (int i = 1; i < load->copies; i++) {
        load->b[i] = memcpy(take(load, b * ours), load->b[0], b * ours);
        load->peer_b[i] = memcpy(take(load, b * peers), load->peer_b[0], b * peers);
    }
    workload_plan(load, NULL);
}

void workload_destroy(struct workload *load) {
    struct device *device = engine_device(load->engine);
    load->queue->ops->destroy(load->queue);
    for (int i = 0; i < load->copies; i++)
        plan_clear(&load->plans[i]);
    device->ops->release(device, (uintptr_t)load->memory, load->size);
}

static bool set_matrix(struct call *call, const char *name, kiln_dtype dtype, const void *data, int rows,
                       int cols, struct error *error) {
    struct tensor tensor = {.address = (uintptr_t)data, .dtype = dtype, .rank = 2, .shape = {rows, cols}};
    tensor_make_dense(&tensor);
    return call_set_operand(call, name, &tensor, error);
}

static bool make_call(const struct workload *load, int copy, struct call *call, struct error *error) {
    const struct cell *c = load->cell;
    return call_init(call, "gemm", error) && call_set_text(call, "out_dtype", "f32", error) &&
           call_set_text(call, "trans_b", c->transposed ? "t" : "n", error) &&
           set_matrix(call, "a", c->dtype, load->a, c->m, c->k, error) &&
           set_matrix(call, "b", c->dtype, load->b[copy], c->transposed ? c->n : c->k,
                      c->transposed ? c->k : c->n, error) &&
           set_matrix(call, "out", KILN_F32, load->out, c->m, c->n, error) && call_check(call, error);
}

void workload_plan(struct workload *load, const struct knob_values *knobs) {
    for (int i = 0; i < load->copies; i++) {
        struct plan *plan = &load->plans[i];
        const struct variant *variant = plan->variant;
        struct call call;
        struct error error;
        plan_clear(plan);
        plan->scratch = (uintptr_t)load->scratch;
        require(make_call(load, i, &call, &error), &error);
        require(knobs ? forced_plan(engine_device(load->engine), variant, knobs, &call, plan, &error)
                      : engine_plan(load->engine, &call, plan, &error),
                &error);
        require(plan->scratch_size <= SCRATCH_SIZE ||
                    fail(&error, KILN_OUT_OF_MEMORY, "the plan needs over %d bytes of scratch", SCRATCH_SIZE),
                &error);
    }
}

static void run_kiln(void *context) {
    struct workload *load = context;
    run_plan(load->queue, &load->plans[load->turn++ % load->copies], load->cursors);
}

static void run_peer(void *context) {
    struct workload *load = context;
    const struct cell *c = load->cell;
    openblas_multiply(load->blas, c->m, c->n, c->k, load->peer_a, load->peer_b[load->turn++ % load->copies],
                      c->transposed, load->peer_out);
}

double workload_time_kiln(struct workload *load) {
    return time_burst(run_kiln, load);
}

double workload_time_peer(struct workload *load) {
    return time_burst(run_peer, load);
}

void workload_check(struct workload *load) {
    size_t count = (size_t)load->cell->m * load->cell->n;
    double tolerance = 3e-7 * load->cell->k; /* under the least term of a sum, 1/64 */
    struct error error;
    for (size_t i = 0; i < count; i++)
        require(fabsf(load->out[i] - load->peer_out[i]) <= tolerance ||
                    fail(&error, KILN_DEVICE_ERROR, "output %zu is %.9g, but %.9g from OpenBLAS", i,
                         load->out[i], load->peer_out[i]),
                &error);
    memset(load->out, 0xff, count * sizeof(float));
}
