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

/* Set the first six fields and zero the rest. */
struct store {
    struct device *device;
    struct allocator *allocator;
    uint64_t shared_limit;
    bool attaches;                     /* shared buffers are offered to the device, to be used in place */
    void (*on_garbage)(void *context); /* from any thread: sweeping, detaching or trimming has work */
    void *context;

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
    struct chunk *chunk;
    struct quota *quota; /* that its size is charged to, or NULL */
    atomic_uint references;
    _Atomic uint64_t unwritten; /* bytes at the end of weights that are still to be uploaded */
    struct buffer *next_dead;

    bool released;     /* by its owner; the control thread's field */
    uint64_t last_job; /* that may still name it; with the link, the dispatcher's */
    STAILQ_ENTRY(buffer) release_link;
};

/* Each gives one reference. buffer_allocate may be slow: it zeroes all kinds but scratch. */
bool buffer_allocate(struct store *store, enum buffer_kind kind, uint64_t size, struct buffer **buffer,
                     struct error *error);
bool buffer_allocate_within(struct store *store, struct quota *quota, enum buffer_kind kind, uint64_t size,
                            struct buffer **buffer, struct error *error);
bool buffer_map(struct store *store, int memfd, uint64_t size, struct buffer **buffer, struct error *error);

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
