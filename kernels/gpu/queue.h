/* A GPU queue, as queue.c, graph.c and held.c share it. */
#ifndef KILN_GPU_QUEUE_H
#define KILN_GPU_QUEUE_H

#include <sys/queue.h>

#include "kernels/gpu/blas/vendor.h"
#include "kernels/gpu/gpu.h"

enum {
    QUEUE_MAX_REPLAYS = 16
};

/* A graph freezes its launches' tags, so they are not those of their tickets. They lack this bit. */
#define TICKET_TAG_MARK (UINT32_C(1) << 31)

/* A graph on the queue. */
struct replay {
    uint64_t first_ticket;
    uint32_t first_tag, count;
};

/* In pinned memory. The device writes the tags and the mark. */
struct progress_words {
    _Atomic uint32_t flushed_tag;
    _Atomic uint32_t mark;            /* see held.c */
    _Atomic uint32_t yield_requested; /* for a queue without `signals` */
    struct gate_report report;
};

/* A launch, or else a copy if it has `pinned`, or else a flush. */
struct order {
    STAILQ_ENTRY(order) link;
    uint64_t ticket;
    const struct launch *launch;
    uint64_t cursors;
    bool resume;
    int64_t next_piece;
    void *pinned;
    enum copy_direction direction;
    uint64_t address;
    size_t size;
};

struct gpu_queue {
    struct queue queue;
    struct gpu *gpu;
    struct gpu_stream *stream;
    struct gpu_stream *signals;   /* overtakes running kernels; NULL where no stream can */
    struct gpu_stream *recording; /* made with the first graph */
    uint64_t gate_words, request;
    struct progress_words *progress;
    uint64_t issued, flushed, drained; /* tickets */
    bool after_barrier;                /* the last launch is one */
    int64_t last_sign_of_life_ns;

    struct replay replays[QUEUE_MAX_REPLAYS]; /* that may not have finished, oldest first */
    int replay_count;
    uint32_t last_graph_tag;

    STAILQ_HEAD(, order) held; /* they have tickets, but are not on the stream: the first calls the vendor */
    struct error loss;         /* why one of them could not be sent */
    struct vendor_session session;
    uint64_t last_kernel; /* the ticket of the last on the stream that could stop */
    uint32_t last_mark;
    bool awaits_kernels;              /* the last mark follows them */
    bool is_yielding, has_sent_piece; /* one piece goes even after a request, so that work advances */
    bool is_lent;                     /* see gpu_queue_stream */
};

static inline struct gpu_queue *gpu_queue_of(struct queue *queue) {
    return (struct gpu_queue *)queue;
}

/* Device words are 32 bits, and 0 means none: a tag is a ticket's low 31 bits under a set top bit. */
static inline uint32_t gpu_tag_of(uint64_t ticket) {
    return (uint32_t)ticket | TICKET_TAG_MARK;
}

bool gpu_write_word(struct gpu_queue *queue, struct gpu_stream *stream, uint64_t address, uint32_t value,
                    struct error *error);

/* Puts an order that does not call the vendor on the stream. */
bool gpu_send(struct gpu_queue *queue, const struct order *order, struct error *error);

/* held.c. Submitting sends the order or holds a copy of it. Advancing sends what may go now, or sets `loss`.
 * Dropping comes once the stream is idle for good. */
bool gpu_submit(struct gpu_queue *queue, const struct order *order, struct error *error);
void gpu_advance_held(struct gpu_queue *queue);
void gpu_drop_held(struct gpu_queue *queue);

struct gate gpu_queue_gate(const struct gpu_queue *queue, uint64_t cursors, uint32_t tag, bool resume);

/* Gives the driver's code. */
int gpu_start_launch(const struct gpu *gpu, const struct launch *launch, struct gate gate, bool after_barrier,
                     struct gpu_stream *stream);

/* queue_ops.replay */
bool gpu_replay(struct queue *queue, struct launch *const *launches, size_t count, uint64_t cursors,
                struct graph **graph, uint64_t *last_ticket);

/* The ticket of a launch in one of the queue's replays. */
uint64_t gpu_replayed_ticket(const struct gpu_queue *queue, uint32_t tag);

void gpu_forget_replays(struct gpu_queue *queue, uint64_t finished);

#endif
