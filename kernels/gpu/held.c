/* The vendor's kernels read neither the yield word nor the mark of a stop, so the host does that for them. It
 * holds a vendor's launch back, and all that follows it, until no kernel ahead can still stop. Then it sends
 * the pieces, never more than one behind the running one, and stops between two as a kernel would. */
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/gpu/blas/loader.h"
#include "kernels/gpu/blas/variants.h"
#include "kernels/gpu/queue.h"

enum {
    MOST_PIECES_IN_FLIGHT = 2
};

enum outcome {
    MUST_WAIT,
    SENT,
    DEVICE_LOST
};

static struct vendor_product *product_of(const struct order *order) {
    return (struct vendor_product *)order->launch->args;
}

static bool calls_vendor(const struct order *order) {
    return order->launch && order->launch->calls_vendor;
}

/* How many marks the stream has yet to pass. */
static uint32_t marks_ahead(const struct gpu_queue *queue) {
    return queue->last_mark - atomic_load(&queue->progress->mark);
}

static bool send_mark(struct gpu_queue *queue, struct error *error) {
    return queue->is_lent ||
           gpu_write_word(queue, queue->stream, (uint64_t)&queue->progress->mark, ++queue->last_mark, error);
}

static bool has_stopped(const struct gpu_queue *queue) {
    return __atomic_load_n(&queue->progress->report.stopped_by, __ATOMIC_SEQ_CST) != 0;
}

static enum outcome stop(struct gpu_queue *queue, const struct order *order, struct error *error) {
    uint32_t tag = gpu_tag_of(order->ticket);
    product_of(order)->stopped_at = order->next_piece;
    queue->progress->report.stopped_by = tag;
    return gpu_write_word(queue, queue->stream, queue->gate_words + offsetof(struct gate_words, stopped_by),
                          tag, error)
               ? SENT
               : DEVICE_LOST;
}

/* Gives the library's status. */
static int send_piece(struct gpu_queue *queue, const struct vendor_product *product, int64_t index) {
    struct blas_problem piece = blas_piece(&product->problem, product->cut, index);
    struct blas_call call = blas_call_of(&piece);
    int status = queue->session.handle ? 0 : gpu_blas_take_session(queue->gpu, &queue->session);
    queue->after_barrier = queue->has_sent_piece = true;
    return status ? status : vendor_multiply(&queue->session, queue->stream, &call);
}

static enum outcome send_pieces(struct gpu_queue *queue, struct order *order, struct error *error) {
    const struct vendor_product *product = product_of(order);
    for (; order->next_piece < product->piece_count; order->next_piece++) {
        if (queue->is_yielding && queue->has_sent_piece)
            return stop(queue, order, error);
        if (marks_ahead(queue) >= MOST_PIECES_IN_FLIGHT)
            return MUST_WAIT;
        if (!gpu_enter(queue->gpu, error))
            return DEVICE_LOST;
        int status = send_piece(queue, product, order->next_piece);
        if (status) {
            queue->progress->report.fault =
                (struct index_fault){.operand = INDEX_BLAS_STATUS, .value = status};
            return stop(queue, order, error);
        }
        if (!send_mark(queue, error))
            return DEVICE_LOST;
    }
    return SENT;
}

static enum outcome advance_vendor(struct gpu_queue *queue, struct order *order, struct error *error) {
    if (queue->last_kernel > queue->drained) {
        queue->last_kernel = 0;
        queue->awaits_kernels = true;
        if (!send_mark(queue, error))
            return DEVICE_LOST;
    }
    if (queue->awaits_kernels && marks_ahead(queue))
        return MUST_WAIT;
    queue->awaits_kernels = false;
    return has_stopped(queue) ? SENT : send_pieces(queue, order, error);
}

void gpu_advance_held(struct gpu_queue *queue) {
    struct error *error = &queue->loss;
    for (struct order *order; error->status == KILN_OK && (order = STAILQ_FIRST(&queue->held));) {
        enum outcome outcome = calls_vendor(order)             ? advance_vendor(queue, order, error)
                               : gpu_send(queue, order, error) ? SENT
                                                               : DEVICE_LOST;
        if (outcome != SENT)
            return;
        STAILQ_REMOVE_HEAD(&queue->held, link);
        free(order);
    }
}

bool gpu_submit(struct gpu_queue *queue, const struct order *order, struct error *error) {
    bool is_first = STAILQ_EMPTY(&queue->held);
    if (is_first && !calls_vendor(order))
        return gpu_send(queue, order, error);
    struct order *held = malloc(sizeof *held);
    if (!held)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to queue a launch");
    *held = *order;
    held->next_piece = calls_vendor(order) && order->resume ? product_of(order)->stopped_at : 0;
    STAILQ_INSERT_TAIL(&queue->held, held, link);
    if (is_first) /* the order keeps its ticket, and the next poll reports a failure */
        gpu_advance_held(queue);
    return true;
}

void gpu_drop_held(struct gpu_queue *queue) {
    for (struct order *order; (order = STAILQ_FIRST(&queue->held)); free(order))
        STAILQ_REMOVE_HEAD(&queue->held, link);
    gpu_blas_return_session(queue->gpu, &queue->session);
}
