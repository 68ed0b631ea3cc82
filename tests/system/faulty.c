#include "tests/system/faulty.h"

#include <stdatomic.h>

#include "kernels/table/engine.h"

static const struct device_ops *real_device;
static const struct queue_ops *real_queue;
static atomic_bool lost;

static bool alive(struct error *error) {
    return !lost || fail(error, KILN_DEVICE_ERROR, "a planned fault");
}

static bool launch(struct queue *queue, const struct launch *what, uint64_t cursors, bool resume,
                   uint64_t *ticket, struct error *error) {
    static int launches;
    if (++launches == FAULTY_REFUSED_LAUNCH)
        return fail(error, KILN_DEVICE_ERROR, "a planned refusal");
    if (launches == FAULTY_LAST_LAUNCH)
        lost = true;
    return real_queue->launch(queue, what, cursors, resume, ticket, error);
}

static bool poll_queue(struct queue *queue, struct queue_progress *progress, struct error *error) {
    return alive(error) && real_queue->poll(queue, progress, error);
}

static bool create_queue(struct device *device, struct queue **queue, struct error *error) {
    static struct queue_ops ops;
    if (!real_device->create_queue(device, queue, error))
        return false;
    real_queue = (*queue)->ops;
    ops = *real_queue;
    ops.launch = launch;
    ops.poll = poll_queue;
    (*queue)->ops = &ops;
    return true;
}

static bool zero(struct device *device, uint64_t address, uint64_t size, struct error *error) {
    if (size == FAULTY_BUFFER_SIZE)
        lost = true;
    return alive(error) && real_device->zero(device, address, size, error);
}

static bool read_device(struct device *device, uint64_t address, void *data, size_t size,
                        struct error *error) {
    return alive(error) && real_device->read(device, address, data, size, error);
}

/* The linker's --wrap sends the daemon's call here. */
bool __real_engine_open(const struct engine_options *options, struct engine **engine, struct error *error);
bool __wrap_engine_open(const struct engine_options *options, struct engine **engine, struct error *error);

bool __wrap_engine_open(const struct engine_options *options, struct engine **engine, struct error *error) {
    static struct device_ops ops;
    if (!__real_engine_open(options, engine, error))
        return false;
    struct device *device = engine_device(*engine);
    real_device = device->ops;
    ops = *real_device;
    ops.create_queue = create_queue;
    ops.zero = zero;
    ops.read = read_device;
    device->ops = &ops;
    return true;
}
