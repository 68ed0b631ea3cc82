/* The stored copies of weights: who holds each one, which are cached, and which may equal an upload.
 * Thread-safe; the lock is never held during a call to the device. */
#ifndef KILN_SERVER_WEIGHTS_CATALOG_H
#define KILN_SERVER_WEIGHTS_CATALOG_H

#include <pthread.h>

#include "server/memory/buffer.h"
#include "server/tenant.h"
#include "server/weights/piece_pool.h"

enum {
    CATALOG_BUCKETS = 16384,
    CATALOG_MOST_CACHED = 65536 /* tiny weights would otherwise fill the host's memory with their records */
};

struct holding {
    LIST_ENTRY(holding) link;
    struct tenant *tenant;
    uint64_t buffers;
};

/* One copy, written piece by piece by whichever of the uploads that agree on it gets there first. */
struct weights {
    /* These never change. */
    struct catalog *catalog;
    uint64_t identity, size;
    size_t pieces;
    const char *circle; /* of the tenant that began it */

    /* Under the catalog's lock. Once a user has seen a mark or the address, it stays. */
    struct chunk *chunk;
    uint64_t address;
    size_t marked, filled; /* counts of pieces */
    bool writing;          /* some thread is getting its memory, or writing piece `filled` */
    bool exclusive;        /* no other upload joins it before it is complete */
    uint64_t users;        /* buffers and pins: without any, it is cached */
    LIST_HEAD(, holding) holdings;
    TAILQ_HEAD(, name) names;
    LIST_ENTRY(weights) bucket_link;
    TAILQ_ENTRY(weights) link;
    uint64_t marks[]; /* a hash of each piece together with all before it */
};

TAILQ_HEAD(weights_list, weights);

struct catalog {
    struct store *store;
    uint64_t seed; /* of the hashes: random, so that no tenant can crowd a bucket */
    struct piece_pool pieces;

    pthread_mutex_t lock;
    pthread_cond_t written;
    uint64_t last_identity, cached_count, cache_limit;
    struct weights_list in_use, cached; /* the longest unused comes first */
    LIST_HEAD(, weights) buckets[CATALOG_BUCKETS];
    void *names; /* a tree of tsearch */
};

/* From now on the store evicts cached weights when it is short of memory. */
void catalog_open(struct catalog *catalog, struct store *store, uint64_t cache_limit);

/* Evicts what lies above it. */
void catalog_limit_cache(struct catalog *catalog, uint64_t cache_limit);

/* After every buffer is dropped. */
void catalog_close(struct catalog *catalog);

/* What an upload knows of its bytes: pieces before `index` are those of `before`, and that one has `mark`. */
struct prefix {
    uint64_t size;
    const struct weights *before; /* NULL at index 0 */
    size_t index;
    uint64_t mark;
};

/* Holds a copy that the tenant may share and whose marks agree, or else a new one that has no memory yet. */
bool catalog_choose(struct catalog *catalog, struct tenant *tenant, const struct prefix *prefix,
                    bool exclusive, struct weights **weights, struct error *error);

/* With the lock held. The tenant's first hold charges it the whole size. */
bool weights_hold_locked(struct weights *weights, struct tenant *tenant, struct error *error);
struct holding *weights_holding_locked(const struct weights *weights, const struct tenant *tenant);
bool weights_shared_with_locked(const struct weights *weights, const struct tenant *tenant);

/* With the lock held. Frees weights that are cached, and forgets their names. */
void weights_uncache_locked(struct weights *weights);

/* Turns one of the tenant's holds into a pin, which keeps the weights at nobody's cost. */
void weights_pin(struct weights *weights, struct tenant *tenant);
void weights_unpin(struct weights *weights);

/* Gets the memory, unless another user has. With no room, it takes that of `before`, if only the caller
 * pins that; the pieces before `index` are then in place, as *inherited says. */
bool weights_provide(struct weights *weights, struct weights *before, size_t index, bool *inherited,
                     struct error *error);

/* In bytes. */
struct weights_totals {
    uint64_t in_use, cached;
    uint64_t saved; /* what the buffers would take beyond this if each had its own copy */
};

struct weights_totals catalog_totals(struct catalog *catalog);

#endif
