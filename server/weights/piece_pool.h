/* Host memory for pieces of weights on their way to or from the device. Thread-safe. Pinned pieces are kept
 * until the end, since releasing one waits for running kernels. */
#ifndef KILN_SERVER_WEIGHTS_PIECE_POOL_H
#define KILN_SERVER_WEIGHTS_PIECE_POOL_H

#include <pthread.h>

#include "kernels/core/device.h"

enum {
    PIECE_BYTES = 2 << 20, /* weights are hashed, compared and written in pieces of this size */
    MOST_PINNED_PIECES = 32
};

/* Set the first two fields and zero the rest. */
struct piece_pool {
    struct device *device;
    pthread_mutex_t lock;
    int pinned, idle_count;
    void *idle[MOST_PINNED_PIECES];
};

struct piece_memory {
    char *data;
    bool pinned;
};

/* Up to PIECE_BYTES. It never waits: when no pinned piece is free it gives plain memory. */
bool piece_pool_take(struct piece_pool *pool, size_t size, struct piece_memory *memory, struct error *error);

/* Accepts zeroed `memory`. */
void piece_pool_give(struct piece_pool *pool, struct piece_memory memory);

void piece_pool_clear(struct piece_pool *pool);

#endif
