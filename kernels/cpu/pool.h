/* The worker threads of a device, which take tiles from the backlog of every queue. */
#ifndef KILN_KERNELS_CPU_POOL_H
#define KILN_KERNELS_CPU_POOL_H

#include <stdatomic.h>

#include "kernels/cpu/backlog.h"

struct pool;

/* A queue's place in the pool. */
struct pool_member {
    struct backlog backlog; /* under the pool's lock */
    atomic_uint changes;    /* rises when another thread ends a stage, so that waiting takes no lock */
    struct pool_member *next;
};

/* Starts `threads` - 1 workers: the thread that polls a queue is the last one. */
bool pool_create(int threads, struct pool **pool, struct error *error);
/* After every member has left. */
void pool_destroy(struct pool *pool);

void pool_join(struct pool *pool, struct pool_member *member);
/* Waits for the member's running tiles and drops the rest. */
void pool_leave(struct pool *pool, struct pool_member *member);

/* A spin lock: hold it for a few instructions only. */
void pool_lock(struct pool *pool);
void pool_unlock(struct pool *pool);

/* Unlocks, and calls workers if the member has tiles ready for them. */
void pool_hand_over(struct pool *pool, const struct pool_member *member);

/* Runs one claim of the member's tiles and calls workers to the others; false when none is ready. Takes and
 * returns with the lock held, and drops it while the tiles run. */
bool pool_run_claim(struct pool *pool, struct pool_member *member, void *workspace);

#endif
