#include "server/merge/pool.h"

#include "protocol/clock.h"
#include "server/dispatch/workspace.h"

#define PREPARATION_NS (1000 * NS_PER_MS)
#define STALE_NS (1000 * NS_PER_MS)

enum {
    POOL_STAGES = 2048, /* single ops have a stage for each weight and size */
    SMALLEST_BLOCK = 4096
};

/* Lies at the start of its own block. */
struct spare_block {
    struct spare_block *next;
    uint64_t size;
};

static void unlink_stage(struct merger *merger, struct stage *stage) {
    LIST_REMOVE(stage, blueprint_link);
    TAILQ_REMOVE(&merger->idle, stage, pool_link);
    merger->idle_count--;
    merger->idle_bytes -= stage->bytes;
}

/* Of two that fit, the one that is further planned spares the other its planning. */
static struct stage *take_fitting(struct blueprint *blueprint, struct stage_size size) {
    struct stage *best = NULL;
    pthread_mutex_lock(&blueprint->merger->pool_lock);
    for (struct stage *each = LIST_FIRST(&blueprint->idle); each && !(best && best->is_planned);
         each = LIST_NEXT(each, blueprint_link))
        if (each->size.rows == size.rows && each->size.keys == size.keys && (!best || each->is_planned))
            best = each;
    if (best)
        unlink_stage(blueprint->merger, best);
    pthread_mutex_unlock(&blueprint->merger->pool_lock);
    return best;
}

struct stage *pool_take(struct blueprint *blueprint, struct stage_size size) {
    struct stage *stage;
    while ((stage = take_fitting(blueprint, size)) && stage->reloads != blueprint->merger->resources->reloads)
        stage_destroy(stage);
    return stage;
}

/* Stages that pushed each other out between their slices of planning would never serve a pass. */
static bool is_in_preparation(const struct stage *stage) {
    return !stage->pass && clock_ns() - stage->born < PREPARATION_NS;
}

static struct stage *take_surplus(struct merger *merger, uint64_t most_bytes, const struct stage *spared) {
    struct stage *stage = NULL;
    pthread_mutex_lock(&merger->pool_lock);
    if (merger->idle_count > POOL_STAGES || merger->idle_bytes > most_bytes)
        stage = TAILQ_FIRST(&merger->idle);
    while (stage && (stage == spared || is_in_preparation(stage)))
        stage = TAILQ_NEXT(stage, pool_link);
    if (stage)
        unlink_stage(merger, stage);
    pthread_mutex_unlock(&merger->pool_lock);
    return stage;
}

static bool shrink(struct merger *merger, uint64_t most_bytes, const struct stage *spared) {
    bool shrunk = false;
    for (struct stage *surplus; (surplus = take_surplus(merger, most_bytes, spared)); shrunk = true)
        stage_destroy(surplus);
    return shrunk;
}

void pool_return(struct stage *stage) {
    struct merger *merger = stage->merger;
    stage->idle_since = clock_ns();
    pthread_mutex_lock(&merger->pool_lock);
    LIST_INSERT_HEAD(&stage->blueprint->idle, stage, blueprint_link);
    TAILQ_INSERT_TAIL(&merger->idle, stage, pool_link);
    merger->idle_count++;
    merger->idle_bytes += stage->bytes;
    pthread_mutex_unlock(&merger->pool_lock);
    shrink(merger, merger->most_idle_bytes, stage);
}

bool pool_make_room(struct merger *merger) {
    return shrink(merger, 0, NULL);
}

/* A decode step has no other way to run, so its smallest stage stays while the pool is within its bound. */
static bool is_last_resort(const struct merger *merger, const struct stage *stage) {
    return stage->size.rows == 1 && stage->size.keys && merger->idle_bytes <= merger->most_idle_bytes;
}

bool merger_give_way(struct merger *merger, uint64_t lacking) {
    int64_t stale = clock_ns() - STALE_NS;
    pthread_mutex_lock(&merger->pool_lock);
    struct stage *stage = lacking <= merger->idle_bytes ? TAILQ_FIRST(&merger->idle) : NULL;
    while (stage && (stage->idle_since > stale || is_last_resort(merger, stage)))
        stage = TAILQ_NEXT(stage, pool_link);
    if (stage)
        unlink_stage(merger, stage);
    pthread_mutex_unlock(&merger->pool_lock);
    if (stage)
        stage_destroy(stage);
    return stage != NULL;
}

uint64_t merger_idle_bytes(struct merger *merger) {
    pthread_mutex_lock(&merger->pool_lock);
    uint64_t bytes = merger->idle_bytes;
    pthread_mutex_unlock(&merger->pool_lock);
    return bytes;
}

static struct stage *take_any(struct blueprint *blueprint) {
    pthread_mutex_lock(&blueprint->merger->pool_lock);
    struct stage *stage = LIST_FIRST(&blueprint->idle);
    if (stage)
        unlink_stage(blueprint->merger, stage);
    pthread_mutex_unlock(&blueprint->merger->pool_lock);
    return stage;
}

void pool_forget(struct blueprint *blueprint) {
    for (struct stage *stage; (stage = take_any(blueprint));)
        stage_destroy(stage);
}

/* With few sizes, spares are used again and so stay few while the device is never idle. */
static uint64_t block_size(uint64_t size) {
    uint64_t block = SMALLEST_BLOCK;
    while (block < size)
        block *= 2;
    return block;
}

/* A size of 0 takes any. */
static struct spare_block *take_spare(struct merger *merger, uint64_t size) {
    pthread_mutex_lock(&merger->pool_lock);
    struct spare_block **link = &merger->spares;
    while (*link && size && (*link)->size != size)
        link = &(*link)->next;
    struct spare_block *spare = *link;
    if (spare)
        *link = spare->next;
    pthread_mutex_unlock(&merger->pool_lock);
    return spare;
}

bool pool_take_pinned(struct merger *merger, uint64_t size, char **block, struct error *error) {
    struct device *device = merger->resources->store.device;
    void *taken = take_spare(merger, block_size(size));
    if (!taken && !device->ops->reserve_pinned(device, block_size(size), &taken, error))
        return false;
    *block = taken;
    return true;
}

void pool_return_pinned(struct merger *merger, char *block, uint64_t size) {
    struct store *store = &merger->resources->store;
    struct spare_block *spare = (struct spare_block *)block;
    if (!spare)
        return;
    pthread_mutex_lock(&merger->pool_lock);
    *spare = (struct spare_block){merger->spares, block_size(size)};
    merger->spares = spare;
    pthread_mutex_unlock(&merger->pool_lock);
    store->on_garbage(store->context);
}

bool merger_trim(struct merger *merger) {
    struct store *store = &merger->resources->store;
    while (!allocator_is_busy(store->allocator)) {
        struct spare_block *spare = take_spare(merger, 0);
        if (!spare)
            return true;
        store->device->ops->release_pinned(store->device, spare, spare->size);
    }
    pthread_mutex_lock(&merger->pool_lock);
    bool none_left = !merger->spares;
    pthread_mutex_unlock(&merger->pool_lock);
    return none_left;
}
