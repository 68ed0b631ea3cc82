#include "server/weights/piece_pool.h"

#include <stdlib.h>

enum {
    LEAST_TO_PIN = 64 << 10
};

static void *take_pinned(struct piece_pool *pool) {
    struct error refusal;
    pthread_mutex_lock(&pool->lock);
    void *piece = pool->idle_count ? pool->idle[--pool->idle_count] : NULL;
    bool grows = !piece && pool->pinned < MOST_PINNED_PIECES;
    pool->pinned += grows;
    pthread_mutex_unlock(&pool->lock);
    if (grows && !pool->device->ops->reserve_pinned(pool->device, PIECE_BYTES, &piece, &refusal))
        return NULL; /* it stays counted, so a device that refuses is not asked for ever */
    return piece;
}

bool piece_pool_take(struct piece_pool *pool, size_t size, struct piece_memory *memory, struct error *error) {
    char *pinned = size >= LEAST_TO_PIN ? take_pinned(pool) : NULL;
    *memory = (struct piece_memory){pinned ? pinned : malloc(size + 1), pinned != NULL};
    return memory->data || fail(error, KILN_OUT_OF_MEMORY, "no host memory for %zu bytes of weights", size);
}

void piece_pool_give(struct piece_pool *pool, struct piece_memory memory) {
    if (!memory.pinned) {
        free(memory.data);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->idle[pool->idle_count++] = memory.data;
    pthread_mutex_unlock(&pool->lock);
}

void piece_pool_clear(struct piece_pool *pool) {
    while (pool->idle_count)
        pool->device->ops->release_pinned(pool->device, pool->idle[--pool->idle_count], PIECE_BYTES);
}
