#include "kernels/cpu/queue.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/spin.h"

enum {
    POLL_SLICE_NS = 50000,
    COPY_TILE_SIZE = 1 << 20,
};

struct cpu_queue {
    struct queue base;
    struct pool *pool;
    struct pool_member member;
    void *workspace;
    uint64_t next_flush, last_flush; /* tickets: the first that no poll has reported, and the latest */

    /* What the last poll saw. While it found no tile and nothing has changed, polls repeat its answer. */
    bool starved;
    unsigned changes, spins;
    struct queue_progress progress;
};

struct copy_launch {
    struct cpu_launch base;
    char *to;
    const char *from;
    int64_t size;
};

struct copy_entry {
    struct backlog_entry base;
    struct copy_launch launch;
};

static struct backlog *lock_backlog(struct cpu_queue *queue) {
    queue->starved = false;
    pool_lock(queue->pool);
    return &queue->member.backlog;
}

static uint64_t push(struct cpu_queue *queue, struct backlog_entry *entry) {
    uint64_t ticket = backlog_push(lock_backlog(queue), entry);
    pool_unlock(queue->pool);
    return ticket;
}

static bool queue_launch(struct queue *base, const struct launch *launch, uint64_t cursors, bool resume,
                         uint64_t *ticket, struct error *error) {
    struct backlog_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to queue a launch");
    *entry = (struct backlog_entry){
        .launch = (const struct cpu_launch *)launch, .cursor = memory_at(cursors), .resume = resume};
    *ticket = push((struct cpu_queue *)base, entry);
    return true;
}

static void copy_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)workspace;
    const struct copy_launch *copy = (const struct copy_launch *)launch;
    int64_t offset = tile * COPY_TILE_SIZE;
    if (offset < copy->size)
        memcpy(copy->to + offset, copy->from + offset, (size_t)smaller(copy->size - offset, COPY_TILE_SIZE));
}

static bool queue_copy(struct queue *base, enum copy_direction direction, uint64_t address, void *pinned,
                       size_t size, uint64_t *ticket, struct error *error) {
    struct copy_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to queue a copy");
    entry->base = (struct backlog_entry){.launch = &entry->launch.base};
    entry->launch = (struct copy_launch){
        .base = {.tiles = larger(divide_up((int64_t)size, COPY_TILE_SIZE), 1),
                 .run_tile = copy_tile,
                 .is_tiny = size <= COPY_TILE_SIZE},
        .to = direction == COPY_TO_DEVICE ? memory_at(address) : pinned,
        .from = direction == COPY_TO_DEVICE ? pinned : memory_at(address),
        .size = (int64_t)size,
    };
    *ticket = push((struct cpu_queue *)base, &entry->base);
    return true;
}

static void advance_flush(struct cpu_queue *queue) {
    if (queue->next_flush <= queue->progress.finished)
        queue->next_flush = queue->last_flush;
}

static bool queue_flush(struct queue *base, struct error *error) {
    (void)error;
    struct cpu_queue *queue = (struct cpu_queue *)base;
    queue->last_flush = queue->member.backlog.last_ticket;
    advance_flush(queue);
    return true;
}

static unsigned count_changes(struct cpu_queue *queue) {
    return atomic_load_explicit(&queue->member.changes, memory_order_relaxed);
}

/* Finished work is reported before a tile of what follows, which may be long and another tenant's. */
static bool has_news(const struct cpu_queue *queue) {
    return queue->progress.finished < queue->next_flush &&
           queue->next_flush <= queue->member.backlog.progress.finished;
}

static void work_for_a_slice(struct cpu_queue *queue) {
    int64_t deadline = clock_ns() + POLL_SLICE_NS;
    const struct backlog *backlog = lock_backlog(queue);
    for (bool first = true; !queue->starved && !has_news(queue) && (first || clock_ns() < deadline);
         first = false)
        queue->starved = !pool_run_claim(queue->pool, &queue->member, queue->workspace);
    queue->changes = count_changes(queue);
    queue->progress = backlog->progress;
    advance_flush(queue);
    pool_hand_over(queue->pool, &queue->member); /* its last tile may have opened a stage */
}

static bool queue_poll(struct queue *base, struct queue_progress *progress, struct error *error) {
    (void)error;
    struct cpu_queue *queue = (struct cpu_queue *)base;
    if (queue->starved && queue->changes == count_changes(queue))
        spin_counted(&queue->spins);
    else
        work_for_a_slice(queue);
    *progress = queue->progress;
    return true;
}

static bool queue_request_yield(struct queue *base, struct error *error) {
    (void)error;
    struct cpu_queue *queue = (struct cpu_queue *)base;
    backlog_request_yield(lock_backlog(queue));
    pool_unlock(queue->pool);
    return true;
}

static bool queue_reopen(struct queue *base, struct error *error) {
    struct cpu_queue *queue = (struct cpu_queue *)base;
    struct backlog *backlog = lock_backlog(queue);
    bool drained = !backlog->head;
    if (drained)
        backlog_reset(backlog);
    pool_unlock(queue->pool);
    return drained || fail(error, KILN_INVALID_ARGUMENT, "a queue cannot reopen while it has work in flight");
}

static void queue_destroy(struct queue *base) {
    struct cpu_queue *queue = (struct cpu_queue *)base;
    pool_leave(queue->pool, &queue->member);
    memory_unmap(queue->workspace, CPU_WORKSPACE_SIZE);
    free(queue);
}

static const struct queue_ops QUEUE_OPS = {
    .launch = queue_launch,
    .copy = queue_copy,
    .flush = queue_flush,
    .poll = queue_poll,
    .request_yield = queue_request_yield,
    .reopen = queue_reopen,
    .destroy = queue_destroy,
};

bool cpu_queue_create(struct pool *pool, struct queue **queue, struct error *error) {
    struct cpu_queue *created = calloc(1, sizeof *created);
    if (!created)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a queue");
    if (!memory_map(CPU_WORKSPACE_SIZE, &created->workspace, error)) {
        free(created);
        return false;
    }
    created->base.ops = &QUEUE_OPS;
    created->pool = pool;
    pool_join(pool, &created->member);
    *queue = &created->base;
    return true;
}
