/* Buffers: reference-counted memory of each kind, and the store that accounts for them. Thread-safe. */
#ifndef KILN_SERVER_MEMORY_BUFFER_H
#define KILN_SERVER_MEMORY_BUFFER_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "server/memory/allocator.h"
#include "server/memory/quota.h"

enum buffer_kind {
    BUFFER_SHARED,
    BUFFER_DEVICE,
    BUFFER_WEIGHTS,
    BUFFER_SCRATCH, /* the daemon's own: no tenant can name it */
    BUFFER_KINDS
};

struct binding;
struct catalog;
struct merger;

/* Set the first six fields and zero the rest. */
struct store {
    struct device *device;
    struct allocator *allocator;
    _Atomic uint64_t shared_limit;
    bool attaches;                     /* shared buffers are offered to the device, to be used in place */
    void (*on_garbage)(void *context); /* from any thread: sweeping, detaching or trimming has work */
    void *context;

    /* The catalog's. `evict` frees the cached weights that were unused longest. It declines if there are
     * none, or if all of them together would not make room for `size`. */
    struct catalog *catalog;
    bool (*evict)(struct catalog *catalog, uint64_t size);
    _Atomic uint64_t cached_bytes;

    /* The merger's, or NULL. `give_way` frees an idle stage, unless all of them hold less than is lacking. */
    struct merger *merger;
    bool (*give_way)(struct merger *merger, uint64_t lacking);

    /* Weights count once for each stored copy, cached ones included. */
    _Atomic uint64_t bytes[BUFFER_KINDS], buffers, mappings, last_id;
    _Atomic uint64_t attached_bytes, attachments; /* with dropped buffers that are still attached */
    _Atomic(struct buffer *) dead_mappings, dead_attachments;
};

struct buffer {
    struct store *store;
    enum buffer_kind kind;
    uint64_t id, size;
    uint64_t address;     /* on the host if it is shared, else on the device */
    uint64_t attached_at; /* the device's address of a shared buffer that it uses in place, or 0 */
    /* Of weights, once `unwritten` is 0: equal for the buffers of one stored copy, which also have one
     * address, and never reused. 0 for other kinds. */
    uint64_t identity;
    struct binding *binding; /* of weights, which have no chunk or quota of their own */
    void (*unbind)(struct binding *binding);
    struct chunk *chunk;
    struct quota *quota; /* that its size is charged to, or NULL */
    atomic_uint references;
    _Atomic uint64_t unwritten; /* bytes at the end of weights that are still to be uploaded */
    struct buffer *next_dead;

    bool released;     /* by its owner; the control thread's field */
    uint64_t last_job; /* that may still name it; with the link, the dispatcher's */
    STAILQ_ENTRY(buffer) release_link;
};

/* Each gives one reference. Allocating is for device buffers, which are zeroed and so may be slow, and for
 * scratch. It evicts idle stages and cached weights when it must. */
bool buffer_allocate(struct store *store, enum buffer_kind kind, uint64_t size, struct buffer **buffer,
                     struct error *error);
bool buffer_allocate_within(struct store *store, struct quota *quota, enum buffer_kind kind, uint64_t size,
                            struct buffer **buffer, struct error *error);
bool buffer_map(struct store *store, struct quota *quota, int memfd, uint64_t size, struct buffer **buffer,
                struct error *error);

/* Weights with no address yet. The binding goes to `unbind` with the last reference, or on a failure. */
bool buffer_bind(struct store *store, uint64_t size, struct binding *binding,
                 void (*unbind)(struct binding *binding), struct buffer **buffer, struct error *error);

/* Fails for weights whose upload has not finished. */
bool buffer_check_written(const struct buffer *buffer, struct error *error);

/* The memory of a stored copy, with any content. */
bool store_take_weights(struct store *store, uint64_t size, struct chunk **chunk, uint64_t *address,
                        struct error *error);
void store_free_weights(struct store *store, struct chunk *chunk, uint64_t size);

/* For a new shared buffer of a store that attaches. Slow: it pins the pages. If the device refuses, or too
 * much is attached, the buffer is simply staged. */
void buffer_attach(struct buffer *buffer);

struct buffer *buffer_hold(struct buffer *buffer);

/* Always quick. Accepts NULL. */
void buffer_drop(struct buffer *buffer);

/* The range must lie in the buffer. Both block, and are not ordered with jobs. */
bool buffer_write(struct buffer *buffer, uint64_t offset, const void *data, size_t size, struct error *error);
bool buffer_read(struct buffer *buffer, uint64_t offset, void *data, size_t size, struct error *error);

/* Unmaps dropped shared buffers, which is slow for large ones. */
void store_sweep(struct store *store);

/* Takes dropped buffers back from the device, for store_sweep. That would wait for running kernels, so it
 * stops, and returns false, while the queue is busy. */
bool store_detach(struct store *store);

#endif
