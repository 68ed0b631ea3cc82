/* A GPU queue: one stream, the gate that its kernels check, and progress words that the host polls. */
#include "kernels/gpu/queue.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* A fault writes no progress word, so a silent stream is asked this often. */
enum {
    FAULT_CHECK_NS = 2 * 1000 * 1000
};

struct gpu_stream *gpu_queue_stream(struct queue *queue) {
    gpu_queue_of(queue)->is_lent = true;
    return gpu_queue_of(queue)->stream;
}

static uint64_t ticket_of(const struct gpu_queue *self, uint32_t tag) {
    if (!(tag & TICKET_TAG_MARK))
        return gpu_replayed_ticket(self, tag);
    return self->issued - ((gpu_tag_of(self->issued) - tag) & ~TICKET_TAG_MARK);
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

struct gate gpu_queue_gate(const struct gpu_queue *queue, uint64_t cursors, uint32_t tag, bool resume) {
    return (struct gate){.words = queue->gate_words,
                         .request = queue->request,
                         .report = (uint64_t)&queue->progress->report,
                         .cursors = cursors,
                         .tag = tag,
                         .resume = resume};
}

int gpu_start_launch(const struct gpu *gpu, const struct launch *launch, struct gate gate, bool after_barrier,
                     struct gpu_stream *stream) {
    void *arguments[] = {&gate, (void *)launch->args};
    return gpu->driver->launch(&launch->geometry, arguments, !after_barrier, stream);
}

bool gpu_write_word(struct gpu_queue *queue, struct gpu_stream *stream, uint64_t address, uint32_t value,
                    struct error *error) {
    return gpu_enter(queue->gpu, error) &&
           gpu_check(queue->gpu, queue->gpu->driver->write_word(stream, address, value), "queueing a signal",
                     error);
}

static bool send_kernel(struct gpu_queue *self, const struct order *order, struct error *error) {
    struct gate gate = gpu_queue_gate(self, order->cursors, gpu_tag_of(order->ticket), order->resume);
    if (!gpu_check(self->gpu,
                   gpu_start_launch(self->gpu, order->launch, gate, self->after_barrier, self->stream),
                   "launching a kernel", error))
        return false;
    self->after_barrier = order->launch->is_barrier;
    self->last_kernel = order->ticket;
    return true;
}

static bool send_copy(struct gpu_queue *self, const struct order *order, struct error *error) {
    const struct gpu_driver *driver = self->gpu->driver;
    int code = order->direction == COPY_TO_DEVICE
                   ? driver->copy_to_device(order->address, order->pinned, order->size, self->stream)
                   : driver->copy_to_host(order->pinned, order->address, order->size, self->stream);
    return gpu_check(self->gpu, code, "queueing a copy", error);
}

bool gpu_send(struct gpu_queue *queue, const struct order *order, struct error *error) {
    if (!order->launch && !order->pinned)
        return gpu_write_word(queue, queue->stream, (uint64_t)&queue->progress->flushed_tag,
                              gpu_tag_of(order->ticket), error);
    return gpu_enter(queue->gpu, error) && (order->launch ? send_kernel : send_copy)(queue, order, error);
}

static bool issue(struct gpu_queue *self, struct order *order, uint64_t *ticket, struct error *error) {
    order->ticket = self->issued + 1;
    if (!gpu_submit(self, order, error))
        return false;
    *ticket = ++self->issued;
    return true;
}

static bool launch_kernel(struct queue *queue, const struct launch *launch, uint64_t cursors, bool resume,
                          uint64_t *ticket, struct error *error) {
    return issue(gpu_queue_of(queue), &(struct order){.launch = launch, .cursors = cursors, .resume = resume},
                 ticket, error);
}

static bool copy(struct queue *queue, enum copy_direction direction, uint64_t address, void *pinned,
                 size_t size, uint64_t *ticket, struct error *error) {
    struct order order = {.pinned = pinned, .direction = direction, .address = address, .size = size};
    return issue(gpu_queue_of(queue), &order, ticket, error);
}

static bool flush(struct queue *queue, struct error *error) {
    struct gpu_queue *self = gpu_queue_of(queue);
    if (self->flushed == self->issued)
        return true;
    if (self->flushed == self->drained)
        self->last_sign_of_life_ns = now_ns();
    self->flushed = self->issued;
    return gpu_submit(self, &(struct order){.ticket = self->issued}, error);
}

static bool check_for_fault(struct gpu_queue *self, struct error *error) {
    int64_t now = now_ns();
    if (now - self->last_sign_of_life_ns < FAULT_CHECK_NS)
        return true;
    self->last_sign_of_life_ns = now;
    if (!gpu_enter(self->gpu, error))
        return false;
    int code = self->gpu->driver->query_stream(self->stream);
    return code == self->gpu->driver->not_ready || gpu_check(self->gpu, code, "running a kernel", error);
}

static bool poll_progress(struct queue *queue, struct queue_progress *progress, struct error *error) {
    struct gpu_queue *self = gpu_queue_of(queue);
    gpu_advance_held(self);
    if (self->loss.status != KILN_OK) {
        *error = self->loss;
        return false;
    }
    /* In this order: a stop is reported before the flush behind it. */
    uint32_t flushed_tag = atomic_load(&self->progress->flushed_tag);
    uint32_t stopped_tag = __atomic_load_n(&self->progress->report.stopped_by, __ATOMIC_SEQ_CST);
    uint64_t drained = ticket_of(self, flushed_tag);
    bool is_silent = drained == self->drained && drained < self->flushed;
    self->drained = drained;
    *progress = (struct queue_progress){.finished = drained};
    if (stopped_tag && ticket_of(self, stopped_tag) <= drained) {
        progress->finished = ticket_of(self, stopped_tag) - 1;
        progress->stopped = drained == self->issued;
        progress->fault = self->progress->report.fault;
    }
    gpu_forget_replays(self, progress->finished);
    return !is_silent || check_for_fault(self, error);
}

static bool request_yield(struct queue *queue, struct error *error) {
    struct gpu_queue *self = gpu_queue_of(queue);
    self->is_yielding = true;
    self->has_sent_piece &= self->drained != self->issued;
    if (!self->signals) {
        atomic_store(&self->progress->yield_requested, 1);
        return true;
    }
    /* On an idle queue, the next launch is then sure to see the request. */
    return gpu_write_word(self, self->drained == self->issued ? self->stream : self->signals, self->request,
                          1, error);
}

static bool wait_for(struct gpu_queue *self, struct gpu_stream *stream, struct error *error) {
    return gpu_enter(self->gpu, error) &&
           gpu_check(self->gpu, self->gpu->driver->synchronize(stream), "reopening a queue", error);
}

static bool reopen(struct queue *queue, struct error *error) {
    struct gpu_queue *self = gpu_queue_of(queue);
    if (self->progress->report.fault.operand != INDEX_NONE &&
        !gpu_write_word(self, self->stream, self->gate_words + offsetof(struct gate_words, faults), 0, error))
        return false;
    self->progress->report = (struct gate_report){0};
    self->replay_count = 0;
    self->is_yielding = self->has_sent_piece = false;
    atomic_store(&self->progress->yield_requested, 0);
    /* A request still on its way must not land after the clearing, nor the clearing after the next request.
     */
    if (self->signals && !(wait_for(self, self->signals, error) &&
                           gpu_write_word(self, self->stream, self->request, 0, error)))
        return false;
    return gpu_write_word(self, self->stream, self->gate_words + offsetof(struct gate_words, stopped_by), 0,
                          error) &&
           wait_for(self, self->stream, error);
}

static void destroy(struct queue *queue) {
    struct gpu_queue *self = gpu_queue_of(queue);
    const struct gpu_driver *driver = self->gpu->driver;
    driver->bind_thread();
    struct gpu_stream *streams[] = {self->recording, self->signals, self->stream};
    for (size_t i = 0; i < 3; i++) {
        if (streams[i]) {
            driver->synchronize(streams[i]);
            driver->destroy_stream(streams[i]);
        }
    }
    gpu_drop_held(self);
    if (self->gate_words)
        driver->free(self->gate_words);
    if (self->progress)
        driver->free_pinned(self->progress);
    free(self);
}

static const struct queue_ops GPU_QUEUE_OPS = {
    .launch = launch_kernel,
    .replay = gpu_replay,
    .copy = copy,
    .flush = flush,
    .poll = poll_progress,
    .request_yield = request_yield,
    .reopen = reopen,
    .destroy = destroy,
};

bool gpu_create_queue(struct device *device, struct queue **queue, struct error *error) {
    struct gpu_queue *self = calloc(1, sizeof *self);
    if (!self)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a queue");
    struct gpu *gpu = self->gpu = gpu_of(device);
    self->queue.ops = &GPU_QUEUE_OPS;
    STAILQ_INIT(&self->held);
    if (!device->ops->reserve(device, sizeof(struct gate_words), &self->gate_words, error) ||
        !device->ops->zero(device, self->gate_words, sizeof(struct gate_words), error) ||
        !device->ops->reserve_pinned(device, sizeof *self->progress, (void **)&self->progress, error) ||
        !gpu_check(gpu, gpu->driver->create_stream(&self->stream, false), "creating a stream", error) ||
        (!gpu->driver->writes_words_by_kernel &&
         !gpu_check(gpu, gpu->driver->create_stream(&self->signals, true), "creating a stream", error))) {
        destroy(&self->queue);
        return false;
    }
    atomic_init(&self->progress->flushed_tag, gpu_tag_of(0));
    self->progress->report = (struct gate_report){0};
    atomic_init(&self->progress->mark, 0);
    atomic_init(&self->progress->yield_requested, 0);
    self->request = self->signals ? self->gate_words + offsetof(struct gate_words, yield_requested)
                                  : (uint64_t)&self->progress->yield_requested;
    *queue = &self->queue;
    return true;
}
