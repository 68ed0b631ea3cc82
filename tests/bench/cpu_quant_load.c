#include "tests/bench/cpu_quant_load.h"

#include <math.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/cpu/memory.h"
#include "kernels/ops/gemm_problem.h"
#include "protocol/dtype.h"

enum {
    PAGE_SIZE = 4096,
    SCRATCH_SIZE = 96 << 20,
    A_PERIOD = 13,
    B_PERIOD = 3 * 128, /* whole blocks */
};

static uint64_t take(struct quant_load *load, uint64_t size) {
    uint64_t address = load->memory + load->used;
    load->used += (uint64_t)round_up((int64_t)size, PAGE_SIZE);
    return address;
}

static uint64_t bytes_of(const struct tensor *tensor) {
    return (uint64_t)dtype_bytes(tensor->dtype, tensor_elements(tensor));
}

static struct tensor *operand(struct call *call, const char *name) {
    return &call->operands[op_operand_index(call->op, name)];
}

static struct call make_call(const struct quant_probe *product) {
    struct call call, dense;
    struct error error;
    require(quant_probe_call(product, &call, &error), &error);
    if (!dtype_in(product->b.values, DTYPES_PLAIN))
        return call;
    require(call_init(&dense, "linear", &error) &&
                call_set_text(&dense, "out_dtype", dtype_name(product->out), &error) &&
                call_set_operand(&dense, "x", operand(&call, "a"), &error) &&
                call_set_operand(&dense, "w", operand(&call, "b"), &error) &&
                call_set_operand(&dense, "out", operand(&call, "out"), &error),
            &error);
    return dense;
}

/* Activations are bell-shaped, since small ones beside large ones cost the integer method time. Zeros are
 * codes. */
static void fill(const struct call *call, int index, uint64_t *state) {
    const struct tensor *tensor = &call->operands[index];
    const bool is_zero = strstr(call->op->operands[index].name, "zero");
    if (index > 0 && !is_zero) {
        host_fill_random(tensor, state);
        return;
    }
    for (int64_t i = 0, count = tensor_elements(tensor); i < count; i++) {
        double sum = 0;
        for (int term = 0; term < 4; term++)
            sum += (double)random_between(state, -(1 << 20), 1 << 20) * 0x1p-20;
        host_store(tensor, i,
                   is_zero ? (double)random_between(state, 0, 15)
                           : sum * (dtype_is_integer(tensor->dtype) ? 32 : 1));
    }
}

static void repeat(struct quant_load *load, struct tensor *to, const struct tensor *period) {
    const uint64_t size = bytes_of(to), step = bytes_of(period);
    to->address = take(load, size);
    for (uint64_t done = 0; done < size; done += step)
        memcpy(memory_at(to->address + done), memory_at(period->address),
               size - done < step ? size - done : step);
}

/* Gives every operand of `call` an address, and its inputs their values. */
static void make_data(struct quant_load *load, struct call *call, struct quant_probe product) {
    product.m = (int)smaller(product.m, A_PERIOD);
    product.n = B_PERIOD;
    struct call period = make_call(&product);
    struct expected expected[OP_MAX_OPERANDS] = {{0}};
    struct error error;
    uint64_t state = 1;
    for (int i = 0; i < call->op->operand_count; i++) {
        if (!tensor_present(&call->operands[i]))
            continue;
        period.operands[i].address = take(load, bytes_of(&period.operands[i]));
        fill(&period, i, &state);
        repeat(load, &call->operands[i], &period.operands[i]);
    }
    require(call->op->reference(&period, expected, &error), &error);
    load->period = expected[op_operand_index(call->op, "out")];
    load->out = *operand(call, "out");
}

static void plan_copies(struct quant_load *load, struct engine *engine, struct call *call) {
    const uint64_t scratch = take(load, SCRATCH_SIZE);
    struct error error;
    for (int copy = 0; copy < load->copies; copy++) {
        for (int i = 0; copy > 0 && i < call->op->operand_count; i++) {
            const struct tensor before = call->operands[i];
            if (before.is_weights)
                repeat(load, &call->operands[i], &before);
        }
        struct plan *plan = &load->plans[copy];
        plan->scratch = scratch;
        require(call_check(call, &error) && engine_plan(engine, call, plan, &error), &error);
        require(plan->scratch_size <= SCRATCH_SIZE ||
                    fail(&error, KILN_OUT_OF_MEMORY, "the plan needs over %d bytes of scratch", SCRATCH_SIZE),
                &error);
    }
}

void quant_load_create(struct quant_load *load, struct engine *engine, const struct quant_probe *product) {
    struct call call = make_call(product);
    struct error error;
    *load = (struct quant_load){.device = engine_device(engine), .size = SCRATCH_SIZE + (1 << 20)};
    for (int i = 0; i < call.op->operand_count; i++) {
        load->size += 2 * bytes_of(&call.operands[i]);
        load->weight_bytes += call.operands[i].is_weights ? bytes_of(&call.operands[i]) : 0;
    }
    load->copies = product->m <= GEMM_INVARIANT_ROWS ? copies_past_cache(load->weight_bytes) : 1;
    load->size += (uint64_t)load->copies * load->weight_bytes;
    require(load->device->ops->reserve(load->device, load->size, &load->memory, &error), &error);
    require(load->device->ops->create_queue(load->device, &load->queue, &error), &error);
    load->cursors = memory_at(take(load, DEVICE_CURSORS_SIZE));
    make_data(load, &call, *product);
    plan_copies(load, engine, &call);
}

void quant_load_destroy(struct quant_load *load) {
    load->queue->ops->destroy(load->queue);
    for (int i = 0; i < load->copies; i++)
        plan_clear(&load->plans[i]);
    expected_free(&load->period);
    load->device->ops->release(load->device, load->memory, load->size);
}

static void run(void *context) {
    struct quant_load *load = context;
    run_plan(load->queue, &load->plans[load->turn++ % load->copies], load->cursors);
}

double quant_load_time(struct quant_load *load) {
    memset(memory_at(load->out.address), 0xff, bytes_of(&load->out));
    const double seconds = time_burst(run, load);
    const int64_t n = load->out.shape[1];
    struct error error;
    for (int64_t i = 0, count = tensor_elements(&load->out); i < count; i++) {
        const int64_t at = i / n % A_PERIOD * B_PERIOD + i % n % B_PERIOD;
        const double value = host_value(&load->out, i), right = load->period.values[at];
        require(fabs(value - right) <= load->period.bounds[at] ||
                    fail(&error, KILN_DEVICE_ERROR, "%s: output %lld is %.9g, not %.9g",
                         load->plans[0].variant->name, (long long)i, value, right),
                &error);
    }
    return seconds;
}
