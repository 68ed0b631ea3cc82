/* Replaying a run of launches as one graph of the driver's. */
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/queue.h"

enum {
    /* Tags must tell apart all that is on a queue, so a graph that follows itself needs a second copy. */
    MOST_COPIES = 2
};

struct gpu_graph {
    struct graph base;
    const struct gpu *gpu;
    uint64_t gate_words, cursors; /* frozen in its launches */
    bool is_refused;
    int copy_count;
    struct copy {
        struct gpu_executable *executable;
        uint32_t first_tag;
    } copies[MOST_COPIES];
};

static void destroy(struct graph *base) {
    struct gpu_graph *graph = (struct gpu_graph *)base;
    graph->gpu->driver->bind_thread();
    for (int i = 0; i < graph->copy_count; i++)
        graph->gpu->driver->destroy_executable(graph->copies[i].executable);
    free(graph);
}

static struct graph *create(const struct gpu_queue *queue, struct launch *const *launches, size_t count,
                            uint64_t cursors) {
    struct gpu_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return NULL;
    *graph = (struct gpu_graph){
        .base.destroy = destroy, .gpu = queue->gpu, .gate_words = queue->gate_words, .cursors = cursors};
    for (size_t i = 0; i < count; i++)
        graph->is_refused |= launches[i]->calls_vendor;
    return &graph->base;
}

static uint32_t take_tags(struct gpu_queue *queue, uint32_t count) {
    if (queue->last_graph_tag + count >= TICKET_TAG_MARK)
        queue->last_graph_tag = 0;
    queue->last_graph_tag += count;
    return queue->last_graph_tag - count + 1;
}

static bool record_copy(struct gpu_queue *queue, struct gpu_graph *graph, struct launch *const *launches,
                        uint32_t count) {
    const struct gpu_driver *driver = queue->gpu->driver;
    if ((!queue->recording && driver->create_stream(&queue->recording, false)) ||
        driver->begin_recording(queue->recording))
        return false;
    struct copy copy = {.first_tag = take_tags(queue, count)};
    int code = 0;
    for (uint32_t i = 0; i < count && !code; i++)
        code = gpu_start_launch(queue->gpu, launches[i],
                                gpu_queue_gate(queue, graph->cursors, copy.first_tag + i, false),
                                i == 0 || launches[i - 1]->is_barrier, queue->recording);
    if (driver->end_recording(queue->recording, &copy.executable))
        return false;
    if (code)
        driver->destroy_executable(copy.executable);
    else
        graph->copies[graph->copy_count++] = copy;
    return !code;
}

static bool are_tags_queued(const struct gpu_queue *queue, uint32_t first_tag, uint32_t count) {
    for (const struct replay *each = queue->replays; each < queue->replays + queue->replay_count; each++)
        if (first_tag < each->first_tag + each->count && each->first_tag < first_tag + count)
            return true;
    return false;
}

static const struct copy *find_idle_copy(struct gpu_queue *queue, struct gpu_graph *graph,
                                         struct launch *const *launches, uint32_t count) {
    for (int i = 0; i < MOST_COPIES && !graph->is_refused; i++) {
        if (i == graph->copy_count && !record_copy(queue, graph, launches, count))
            graph->is_refused = true;
        else if (!are_tags_queued(queue, graph->copies[i].first_tag, count))
            return &graph->copies[i];
    }
    return NULL;
}

bool gpu_replay(struct queue *base, struct launch *const *launches, size_t count, uint64_t cursors,
                struct graph **slot, uint64_t *last_ticket) {
    struct gpu_queue *queue = gpu_queue_of(base);
    struct gpu_graph *graph = (struct gpu_graph *)*slot;
    if (!graph) { /* recording costs more than launching, so it waits for a second use */
        *slot = create(queue, launches, count, cursors);
        return false;
    }
    if (graph->gate_words != queue->gate_words || graph->cursors != cursors || !STAILQ_EMPTY(&queue->held) ||
        queue->replay_count == QUEUE_MAX_REPLAYS || queue->gpu->driver->bind_thread())
        return false;
    const struct copy *copy = find_idle_copy(queue, graph, launches, (uint32_t)count);
    if (!copy || queue->gpu->driver->launch_executable(copy->executable, queue->stream))
        return false;
    queue->replays[queue->replay_count++] =
        (struct replay){queue->issued + 1, copy->first_tag, (uint32_t)count};
    queue->after_barrier = launches[count - 1]->is_barrier;
    *last_ticket = queue->last_kernel = queue->issued += count;
    return true;
}

uint64_t gpu_replayed_ticket(const struct gpu_queue *queue, uint32_t tag) {
    const struct replay *replay = queue->replays;
    while (replay + 1 < queue->replays + queue->replay_count && tag - replay->first_tag >= replay->count)
        replay++;
    return replay->first_ticket + (tag - replay->first_tag);
}

void gpu_forget_replays(struct gpu_queue *queue, uint64_t finished) {
    int ended = 0;
    while (ended < queue->replay_count &&
           queue->replays[ended].first_ticket + queue->replays[ended].count - 1 <= finished)
        ended++;
    queue->replay_count -= ended;
    if (ended)
        memmove(queue->replays, queue->replays + ended, queue->replay_count * sizeof *queue->replays);
}
