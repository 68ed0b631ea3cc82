/* A meter: a queue, memory that lasts from one workload to the next, and copies on the device. */
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/parts.h"
#include "protocol/clock.h"

enum {
    MOST_PIECES = 1 << 15,
    POISON_OFFSET = DEVICE_CURSORS_SIZE,
    LIST_OFFSET = POISON_OFFSET + SHUTTLE_PIECE_BYTES,
    LIST_SIZE = sizeof(struct shuttle_list) + MOST_PIECES * sizeof(struct shuttle_piece),
    NAN_BYTE = 0xff,
    SCRATCH_SIZE = 128 << 20,
    LEAST_ROTATION = 64 << 20,
    MOST_ROTATION = 640 << 20, /* also for an unknown cache, as AMD's Infinity Cache of up to 256 MiB is */
    MOST_HOST_ROTATION = 256 << 20, /* a few cores get little of what a server reports */
    CACHES_ROTATED = 5,
    GPU_LIMIT_SECONDS = 30,
    CPU_LIMIT_SECONDS = 600,
};

static const int64_t SELFISH_NS = 5 * NS_PER_MS; /* of spinning, before a wait offers its core */

void area_release(struct meter *meter, struct area *area) {
    if (area->size && !meter->is_lost)
        meter->device->ops->release(meter->device, area->address, area->size);
    *area = (struct area){0};
}

bool area_ensure(struct meter *meter, struct area *area, uint64_t size, struct error *error) {
    if (size <= area->size)
        return true;
    area_release(meter, area);
    if (!meter->device->ops->reserve(meter->device, size, &area->address, error))
        return false;
    area->size = size;
    return true;
}

static void release_pinned(struct meter *meter) {
    if (meter->pinned_size && !meter->is_lost)
        meter->device->ops->release_pinned(meter->device, meter->pinned, meter->pinned_size);
    meter->pinned_size = 0;
}

bool meter_ensure_pinned(struct meter *meter, size_t size, struct error *error) {
    if (size <= meter->pinned_size)
        return true;
    release_pinned(meter);
    size = (size_t)round_up((int64_t)size, 1 << 20);
    if (!meter->device->ops->reserve_pinned(meter->device, size, (void **)&meter->pinned, error))
        return false;
    meter->pinned_size = size;
    return true;
}

static bool choose_rotation(const struct device_info *info, uint64_t *bytes, struct error *error) {
    const char *text = getenv("KILN_ROTATION_BYTES");
    if (!text || !*text) {
        int64_t wanted = info->cache_size ? CACHES_ROTATED * (int64_t)info->cache_size : MOST_ROTATION;
        *bytes = (uint64_t)clamp(wanted, LEAST_ROTATION,
                                 info->reads_host_memory ? MOST_HOST_ROTATION : MOST_ROTATION);
        return true;
    }
    char *end;
    int64_t given = strtoll(text, &end, 10);
    *bytes = (uint64_t)given;
    return (!*end && given > 0 && *bytes <= info->memory_size) ||
           fail(error, KILN_INVALID_ARGUMENT,
                "KILN_ROTATION_BYTES is \"%.32s\" but must be a number from 1 to the device's memory", text);
}

static bool equip(struct meter *meter, struct error *error) {
    struct device *device = meter->device;
    char poison[SHUTTLE_PIECE_BYTES];
    memset(poison, NAN_BYTE, sizeof poison);
    meter->copies = aligned_alloc(sizeof *meter->copies, LIST_SIZE);
    if (!meter->copies)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a meter");
    meter->copies->count = 0;
    return (meter->options.rotation_bytes ||
            choose_rotation(&device->info, &meter->options.rotation_bytes, error)) &&
           device->ops->create_queue(device, &meter->queue, error) &&
           area_ensure(meter, &meter->fixed, LIST_OFFSET + LIST_SIZE, error) &&
           area_ensure(meter, &meter->scratch, SCRATCH_SIZE, error) &&
           device->ops->write(device, meter->fixed.address + POISON_OFFSET, poison, sizeof poison, error) &&
           device->ops->plan_shuttle(device, meter->fixed.address + LIST_OFFSET, MOST_PIECES, &meter->shuttle,
                                     error);
}

bool meter_open(struct engine *engine, struct meter_options options, struct meter **meter,
                struct error *error) {
    struct meter *made = calloc(1, sizeof *made);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a meter");
    *made = (struct meter){engine, engine_device(engine), .options = options};
    if (!equip(made, error)) {
        meter_close(made);
        return false;
    }
    *meter = made;
    return true;
}

/* A lost device keeps what it has, since giving it back would wait for the launch that hangs. */
void meter_close(struct meter *meter) {
    if (!meter)
        return;
    if (meter->queue && !meter->is_lost)
        meter->queue->ops->destroy(meter->queue);
    plan_clear(&meter->shuttle);
    area_release(meter, &meter->fixed);
    area_release(meter, &meter->operands);
    area_release(meter, &meter->scratch);
    area_release(meter, &meter->sums);
    release_pinned(meter);
    patterns_free(&meter->patterns);
    free(meter->copies);
    free(meter);
}

bool meter_is_lost(const struct meter *meter) {
    return meter->is_lost;
}

uint64_t meter_cursors(const struct meter *meter) {
    return meter->fixed.address;
}

bool meter_launch(struct meter *meter, struct launch *const *launches, size_t count, struct error *error) {
    if (meter->is_lost)
        return fail(error, KILN_DEVICE_ERROR, "the device was lost");
    for (size_t i = 0; i < count; i++)
        if (!meter->queue->ops->launch(meter->queue, launches[i], meter_cursors(meter), false,
                                       &meter->last_ticket, error))
            return false;
    return true;
}

static bool lose(struct meter *meter) {
    meter->is_lost = true;
    return false;
}

/* Nothing here asks for a yield, so only a bad index stops the queue. */
static bool explain_stop(struct meter *meter, const struct queue_progress *progress, struct error *error) {
    if (!meter->queue->ops->reopen(meter->queue, error))
        return lose(meter);
    if (progress->fault.operand == INDEX_NONE)
        return fail(error, KILN_DEVICE_ERROR, "a launch stopped unasked");
    index_fault_explain(&progress->fault, error);
    return false;
}

bool meter_await(struct meter *meter, uint64_t ticket, struct sighting *sighting, struct error *error) {
    int limit = meter->device->info.poll_does_work ? CPU_LIMIT_SECONDS : GPU_LIMIT_SECONDS;
    int64_t start = clock_ns(), unfinished = 0;
    for (int64_t before = start;; before = sighting->ns) {
        struct queue_progress progress;
        if (!meter->queue->ops->poll(meter->queue, &progress, error))
            return lose(meter);
        sighting->ns = clock_ns();
        sighting->doubt_ns = sighting->ns - unfinished;
        if (progress.stopped)
            return explain_stop(meter, &progress, error);
        if (progress.finished >= ticket)
            return true;
        if (before - start > limit * NS_PER_S) {
            error_set(error, KILN_TIMEOUT, "the device did not finish in %d s", limit);
            return lose(meter);
        }
        unfinished = before;
        if (before - start > SELFISH_NS && !meter->device->info.poll_does_work)
            sched_yield();
    }
}

bool meter_finish(struct meter *meter, bool ok, struct error *error) {
    struct error ignored, *cause = ok ? error : &ignored;
    struct sighting sighting;
    if (meter->is_lost)
        return fail(cause, KILN_DEVICE_ERROR, "the device was lost");
    if (!meter->queue->ops->flush(meter->queue, cause))
        return lose(meter);
    return meter_await(meter, meter->last_ticket, &sighting, cause) && ok;
}

bool meter_read(struct meter *meter, uint64_t address, void *data, size_t size, struct error *error) {
    return size == 0 || meter->device->ops->read(meter->device, address, data, size, error) || lose(meter);
}

bool meter_settle(struct meter *meter, struct error *error) {
    struct device *device = meter->device;
    uint32_t count = meter->copies->count;
    if (count == 0)
        return true;
    bool ok = device->ops->write(device, meter->fixed.address + LIST_OFFSET, meter->copies,
                                 sizeof *meter->copies + count * sizeof(struct shuttle_piece), error) &&
              meter_launch(meter, meter->shuttle.launches, meter->shuttle.launch_count, error);
    meter->copies->count = 0;
    return meter_finish(meter, ok, error);
}

static bool add_pieces(struct meter *meter, uint64_t from, bool repeats, uint64_t to, uint64_t size,
                       struct error *error) {
    struct shuttle_piece *pieces = (struct shuttle_piece *)(meter->copies + 1);
    for (uint64_t done = 0; done < size; done += SHUTTLE_PIECE_BYTES) {
        if (meter->copies->count == MOST_PIECES && !meter_settle(meter, error))
            return false;
        pieces[meter->copies->count++] =
            (struct shuttle_piece){from + (repeats ? 0 : done), to + done,
                                   .size = (uint64_t)smaller((int64_t)(size - done), SHUTTLE_PIECE_BYTES)};
    }
    return true;
}

bool meter_copy(struct meter *meter, uint64_t from, uint64_t to, uint64_t size, struct error *error) {
    return add_pieces(meter, from, false, to, size, error);
}

bool meter_poison(struct meter *meter, uint64_t address, uint64_t size, struct error *error) {
    return add_pieces(meter, meter->fixed.address + POISON_OFFSET, true, address, size, error);
}
