/* A GPU queue, as queue.c and graph.c share it. */
#ifndef KILN_GPU_QUEUE_H
#define KILN_GPU_QUEUE_H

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
};

static inline struct gpu_queue *gpu_queue_of(struct queue *queue) {
    return (struct gpu_queue *)queue;
}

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
