#include "kernels/table/verify.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/ops/reference.h"
#include "kernels/table/forced.h"
#include "kernels/table/select.h"
#include "protocol/dtype.h"

enum {
    IMAGE_CAPACITY = 1 << 20,
    FIRST_SCRATCH_SIZE = 1 << 20,
    PROBES_PER_LATER_SETTING = 2, /* the first setting that fits any gets all */
    TIME_LIMIT_SECONDS = 30,
    MOST_STOPS = 100000, /* of one launch: far more than a probe has tiles */
    NAN_BYTE = 0xff,     /* in every float dtype */
};

/* A probe with its operands packed into one image. Its data and reference are made when first needed. */
struct probe {
    struct probe *next;
    const struct family *family;
    int index;
    struct call call; /* addresses are offsets in the image */
    size_t size;
    char *image;
    struct expected expected[OP_MAX_OPERANDS];
};

struct verifier {
    struct device *device;
    struct queue *queue;
    uint64_t memory; /* an image, then the cursors */
    uint64_t scratch, scratch_size;
    char *readback;
    struct probe *probes;
    struct helpers helpers;
    int *stops; /* not NULL while launches are made to yield */
    bool device_lost;
};

static bool lay_out(struct probe *probe, struct error *error) {
    for (int i = 0; i < probe->call.op->operand_count; i++) {
        struct tensor *tensor = &probe->call.operands[i];
        struct extent extent;
        if (!tensor_present(tensor) || !tensor_extent(tensor, &extent))
            continue;
        if (tensor->address) { /* see probe_share */
            tensor->address = probe->call.operands[tensor->address - 1].address;
            continue;
        }
        tensor->address = probe->size;
        probe->size += ((size_t)extent.high / DEVICE_ALIGNMENT + 1) * DEVICE_ALIGNMENT;
    }
    if (probe->size > IMAGE_CAPACITY)
        return fail(error, KILN_LIMIT_EXCEEDED, "a probe of %s needs %zu bytes, over the limit of %d",
                    probe->family->name, probe->size, IMAGE_CAPACITY);
    return call_check(&probe->call, error);
}

static bool add_probes(struct verifier *verifier, const struct family *family, struct error *error) {
    for (int index = family->probe_count - 1; index >= 0; index--) {
        struct probe *probe = calloc(1, sizeof *probe);
        if (!probe)
            return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a probe");
        probe->family = family;
        probe->index = index;
        probe->next = verifier->probes;
        verifier->probes = probe;
        if (!family->probe(index, &probe->call, error) || !lay_out(probe, error))
            return false;
    }
    return true;
}

static void forget_data(struct probe *probe) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        expected_free(&probe->expected[i]);
    free(probe->image);
    probe->image = NULL;
}

static bool make_data(struct probe *probe, struct error *error) {
    if (probe->image)
        return true;
    probe->image = malloc(probe->size);
    if (!probe->image)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a probe's data");
    memset(probe->image, NAN_BYTE, probe->size);
    struct call call = call_placed(&probe->call, (uintptr_t)probe->image);
    uint64_t random_state = probe->size;
    for (int i = 0; i < call.op->operand_count; i++)
        if (tensor_present(&call.operands[i]) && operand_is_read(&call.op->operands[i]))
            host_fill_random(&call.operands[i], &random_state);
    if (probe->family->edit_probe)
        probe->family->edit_probe(probe->index, &call);
    if (call.op->reference(&call, probe->expected, error))
        return true;
    forget_data(probe);
    return false;
}

static bool grow_scratch(struct verifier *verifier, uint64_t size, struct error *error) {
    struct device *device = verifier->device;
    uint64_t address;
    if (!device->ops->reserve(device, size, &address, error))
        return false;
    if (verifier->scratch_size)
        device->ops->release(device, verifier->scratch, verifier->scratch_size);
    verifier->scratch = address;
    verifier->scratch_size = size;
    return true;
}

bool verifier_create(struct device *device, struct verifier **verifier, struct error *error) {
    struct verifier *made = calloc(1, sizeof *made);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for verification");
    made->device = device;
    made->readback = malloc(IMAGE_CAPACITY);
    bool ok = (made->readback || fail(error, KILN_OUT_OF_MEMORY, "no host memory for verification")) &&
              device->ops->create_queue(device, &made->queue, error) &&
              device->ops->reserve(device, IMAGE_CAPACITY + DEVICE_CURSORS_SIZE, &made->memory, error) &&
              grow_scratch(made, FIRST_SCRATCH_SIZE, error);
    for (const struct family *const *family = FAMILIES; ok && *family; family++)
        ok = add_probes(made, *family, error);
    if (ok)
        *verifier = made;
    else
        verifier_destroy(made);
    return ok;
}

void verifier_set_helpers(struct verifier *verifier, struct helpers helpers) {
    verifier->helpers = helpers;
}

void verifier_destroy(struct verifier *verifier) {
    if (!verifier)
        return;
    struct device *device = verifier->device;
    if (verifier->queue)
        verifier->queue->ops->destroy(verifier->queue);
    if (verifier->memory)
        device->ops->release(device, verifier->memory, IMAGE_CAPACITY + DEVICE_CURSORS_SIZE);
    if (verifier->scratch_size)
        device->ops->release(device, verifier->scratch, verifier->scratch_size);
    for (struct probe *probe = verifier->probes, *next; probe; probe = next) {
        next = probe->next;
        forget_data(probe);
        free(probe);
    }
    free(verifier->readback);
    free(verifier);
}

static enum verdict compare(const struct verifier *verifier, const struct probe *probe, struct error *why) {
    struct call call = call_placed(&probe->call, (uintptr_t)verifier->readback);
    for (int i = 0; i < call.op->operand_count; i++) {
        const struct tensor *output = &call.operands[i];
        if (call.op->operands[i].is_output && tensor_present(output) &&
            !expected_compare(&probe->expected[i], output, why)) {
            error_prefix(why, "%s's %s, %s %s", call.op->name, call.op->operands[i].name,
                         dtype_name(output->dtype), shape_text(output).text);
            return VERDICT_WRONG;
        }
    }
    return VERDICT_RIGHT;
}

/* A probe's indices are valid. */
static enum verdict blame_for_fault(const struct queue_progress *progress, struct error *why) {
    index_fault_explain(&progress->fault, why);
    error_prefix(why, "it refused a valid index");
    return VERDICT_WRONG;
}

static enum verdict launch_together(struct verifier *verifier, const struct plan *plan, struct error *why) {
    struct queue *queue = verifier->queue;
    uint64_t last_ticket = 0;
    bool launched = true;
    for (size_t i = 0; launched && i < plan->launch_count; i++) {
        uint64_t ticket;
        launched = queue->ops->launch(queue, plan->launches[i], verifier->memory + IMAGE_CAPACITY, false,
                                      &ticket, why);
        last_ticket = launched ? ticket : last_ticket;
    }
    struct queue_progress progress;
    if (!queue_wait(queue, last_ticket, TIME_LIMIT_SECONDS, &progress, why))
        return VERDICT_FATAL;
    if (progress.stopped)
        return queue->ops->reopen(queue, why) ? blame_for_fault(&progress, why) : VERDICT_FATAL;
    return launched ? VERDICT_RIGHT : VERDICT_WRONG;
}

static enum verdict launch_yielding(struct verifier *verifier, const struct launch *launch,
                                    struct error *why) {
    struct queue *queue = verifier->queue;
    for (int stops = 0; stops < MOST_STOPS; stops++, ++*verifier->stops) {
        uint64_t ticket;
        struct queue_progress progress;
        if (!queue->ops->request_yield(queue, why) ||
            !queue->ops->launch(queue, launch, verifier->memory + IMAGE_CAPACITY, stops > 0, &ticket, why) ||
            !queue_wait(queue, ticket, TIME_LIMIT_SECONDS, &progress, why) || !queue->ops->reopen(queue, why))
            return VERDICT_FATAL;
        if (!progress.stopped)
            return VERDICT_RIGHT;
        if (progress.fault.operand != INDEX_NONE)
            return blame_for_fault(&progress, why);
    }
    error_set(why, KILN_BAD_VARIANT, "a launch is unfinished after %d resumptions", MOST_STOPS);
    return VERDICT_WRONG;
}

static enum verdict run(struct verifier *verifier, struct probe *probe, const struct plan *plan,
                        struct error *why) {
    struct device *device = verifier->device;
    if (!make_data(probe, why) ||
        !device->ops->write(device, verifier->memory, probe->image, probe->size, why))
        return VERDICT_UNKNOWN;
    enum verdict verdict = verifier->stops ? VERDICT_RIGHT : launch_together(verifier, plan, why);
    for (size_t i = 0; verifier->stops && verdict == VERDICT_RIGHT && i < plan->launch_count; i++)
        verdict = launch_yielding(verifier, plan->launches[i], why);
    if (verdict == VERDICT_FATAL ||
        !device->ops->read(device, verifier->memory, verifier->readback, probe->size, why)) {
        verifier->device_lost = true;
        return VERDICT_FATAL;
    }
    return verdict == VERDICT_RIGHT ? compare(verifier, probe, why) : verdict;
}

/* Adds to `*runs` if the probe fits. */
static enum verdict try_probe(struct verifier *verifier, struct probe *probe, const struct variant *variant,
                              const struct knob_values *knobs, int *runs, struct error *why) {
    struct call call = call_placed(&probe->call, verifier->memory);
    struct plan plan = {.scratch = verifier->scratch};
    /* Choosing a helper verifies it, which a probe that the variant does not fit is no reason for. */
    struct helpers unverified = {.table = verifier->helpers.table};
    if (!forced_plan_helped(verifier->device, unverified, variant, knobs, &call, &plan, why) &&
        why->status == KILN_BAD_VARIANT)
        return VERDICT_RIGHT;
    plan_clear(&plan);
    bool planned = forced_plan_helped(verifier->device, verifier->helpers, variant, knobs, &call, &plan, why);
    /* Verifying a helper may have moved the scratch too. */
    if (planned && (plan.scratch_size > verifier->scratch_size || plan.scratch != verifier->scratch)) {
        uint64_t size = plan.scratch_size;
        plan_clear(&plan);
        if (size > verifier->scratch_size && !grow_scratch(verifier, size, why))
            return VERDICT_UNKNOWN;
        plan.scratch = verifier->scratch;
        planned = forced_plan_helped(verifier->device, verifier->helpers, variant, knobs, &call, &plan, why);
    }
    if (verifier->device_lost) {
        plan_clear(&plan);
        error_set(why, KILN_DEVICE_ERROR, "the device was lost while a helper was checked");
        return VERDICT_UNKNOWN;
    }
    if (!planned && why->status == KILN_BAD_VARIANT)
        return VERDICT_RIGHT;
    if (!planned)
        return why->status == KILN_OUT_OF_MEMORY ? VERDICT_UNKNOWN : VERDICT_WRONG;
    ++*runs;
    enum verdict verdict = run(verifier, probe, &plan, why);
    plan_clear(&plan);
    return verdict;
}

/* `*runs` counts the probes that the variant has run. */
static enum verdict try_setting(struct verifier *verifier, const struct variant *variant,
                                const struct knob_values *knobs, int *runs, struct error *why) {
    if (verifier->device_lost) {
        error_set(why, KILN_DEVICE_ERROR, "the device was lost while another variant was checked");
        return VERDICT_UNKNOWN;
    }
    int most_runs = *runs ? *runs + PROBES_PER_LATER_SETTING : variant->family->probe_count;
    for (struct probe *probe = verifier->probes; probe && *runs < most_runs; probe = probe->next) {
        if (probe->family != variant->family)
            continue;
        enum verdict verdict = try_probe(verifier, probe, variant, knobs, runs, why);
        if (verdict != VERDICT_RIGHT) {
            error_prefix(why, "checking %s", variant_text(variant, knobs).text);
            return verdict;
        }
    }
    return VERDICT_RIGHT;
}

enum verdict verify_setting(struct verifier *verifier, const struct variant *variant,
                            const struct knob_values *knobs, const struct table *table, struct error *why) {
    verifier->helpers.table = table;
    return try_setting(verifier, variant, knobs, &(int){1}, why);
}

enum verdict verify_variant(struct verifier *verifier, const struct variant *variant,
                            const struct table *table, struct error *why) {
    struct knob_values knobs;
    int runs = 0;
    verifier->helpers.table = table;
    for (size_t cursor = 0; select_next_setting(table, variant, &cursor, &knobs);) {
        enum verdict verdict = try_setting(verifier, variant, &knobs, &runs, why);
        if (verdict != VERDICT_RIGHT)
            return verdict;
    }
    if (runs == 0)
        error_prefix(why, "it fits no probe, so it cannot be checked");
    return runs ? VERDICT_RIGHT : VERDICT_WRONG;
}

enum verdict verify_variant_yielding(struct verifier *verifier, const struct variant *variant,
                                     const struct table *table, int *stops, struct error *why) {
    verifier->stops = stops;
    enum verdict verdict = verify_variant(verifier, variant, table, why);
    verifier->stops = NULL;
    return verdict;
}
