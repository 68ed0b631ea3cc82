#include "server/memory/allocator.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#define LARGEST_COMMON_BLOCK (UINT64_C(64) << 20)

/* The chunks of a block tile it, and no two free ones touch. */
struct chunk {
    uint64_t address, size, block_size;
    struct chunk *before, *after; /* in its block */
    bool is_free;
    LIST_ENTRY(chunk) free_link;
};

struct allocator {
    struct device *device;
    uint64_t common_block;
    _Atomic uint64_t limit;
    atomic_bool busy;
    pthread_mutex_t lock;
    uint64_t reserved, used, joint_limit;
    const _Atomic uint64_t *beside;
    LIST_HEAD(, chunk) free;
};

static uint64_t aligned(uint64_t size) {
    return (size + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
}

struct allocator *allocator_create(struct device *device, uint64_t limit) {
    struct allocator *allocator = malloc(sizeof *allocator);
    uint64_t share = aligned(limit / 8);
    if (allocator)
        *allocator = (struct allocator){
            .device = device,
            .limit = limit / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT,
            .common_block = share < LARGEST_COMMON_BLOCK ? share : LARGEST_COMMON_BLOCK,
            .lock = PTHREAD_MUTEX_INITIALIZER,
        };
    return allocator;
}

void allocator_set_limit(struct allocator *allocator, uint64_t limit, const _Atomic uint64_t *beside,
                         uint64_t joint_limit) {
    pthread_mutex_lock(&allocator->lock);
    allocator->limit = limit / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
    allocator->beside = beside;
    allocator->joint_limit = joint_limit;
    pthread_mutex_unlock(&allocator->lock);
}

static uint64_t left_of(uint64_t limit, uint64_t taken) {
    return limit > taken ? limit - taken : 0;
}

/* These two need the lock. */
static uint64_t room_above(const struct allocator *allocator, uint64_t taken) {
    uint64_t own = left_of(allocator->limit, taken);
    uint64_t joint = allocator->beside ? left_of(allocator->joint_limit, taken + *allocator->beside) : own;
    return joint < own ? joint : own;
}

static bool fail_jointly(const struct allocator *allocator, uint64_t size, uint64_t beside,
                         struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY,
                "no room for %" PRIu64 " bytes: device memory takes %" PRIu64 " and shared buffers %" PRIu64
                ", of the %" PRIu64 " that the daemon may use of the host's memory",
                size, allocator->reserved, beside, allocator->joint_limit);
}

void allocator_destroy(struct allocator *allocator) {
    allocator_set_busy(allocator, false);
    allocator_trim(allocator);
    free(allocator);
}

static void mark_free(struct allocator *allocator, struct chunk *chunk) {
    chunk->is_free = true;
    LIST_INSERT_HEAD(&allocator->free, chunk, free_link);
}

/* Puts the chunk to use. If no record can be had for the rest, it simply stays larger. */
static void claim(struct allocator *allocator, struct chunk *chunk, uint64_t size) {
    struct chunk *rest = chunk->size > size ? malloc(sizeof *rest) : NULL;
    if (rest) {
        *rest = (struct chunk){.address = chunk->address + size,
                               .size = chunk->size - size,
                               .block_size = chunk->block_size,
                               .before = chunk,
                               .after = chunk->after};
        if (rest->after)
            rest->after->before = rest;
        chunk->after = rest;
        chunk->size = size;
        mark_free(allocator, rest);
    }
    chunk->is_free = false;
    allocator->used += chunk->size;
}

/* A small chunk in an outsize block would keep all of it from being released. The rest of one that is in use
 * anyway is a last resort. */
static bool suits(const struct allocator *allocator, const struct chunk *chunk, uint64_t size,
                  bool last_resort) {
    return chunk->size >= size &&
           (chunk->block_size <= allocator->common_block || size >= chunk->block_size / 2 ||
            (last_resort && chunk->size < chunk->block_size));
}

static struct chunk *take_best_fit(struct allocator *allocator, uint64_t size, bool last_resort) {
    struct chunk *best = NULL;
    pthread_mutex_lock(&allocator->lock);
    for (struct chunk *chunk = LIST_FIRST(&allocator->free); chunk; chunk = LIST_NEXT(chunk, free_link))
        if (suits(allocator, chunk, size, last_resort) && (!best || chunk->size < best->size))
            best = chunk;
    if (best) {
        LIST_REMOVE(best, free_link);
        claim(allocator, best, size);
    }
    pthread_mutex_unlock(&allocator->lock);
    return best;
}

/* Counts a new block against the limit before it is reserved. */
static bool charge_block(struct allocator *allocator, uint64_t size, uint64_t *block_size,
                         struct error *error) {
    pthread_mutex_lock(&allocator->lock);
    uint64_t room = room_above(allocator, allocator->reserved);
    *block_size =
        size < allocator->common_block && allocator->common_block <= room ? allocator->common_block : size;
    bool fits = size <= room ||
                fail(error, KILN_OUT_OF_MEMORY,
                     "no room for %" PRIu64 " bytes on the device: %" PRIu64 " are in use and %" PRIu64
                     " reserved, of the %" PRIu64 " that device_memory allows",
                     size, allocator->used, allocator->reserved, allocator->limit);
    if (!fits && allocator->beside && size <= left_of(allocator->limit, allocator->reserved))
        fail_jointly(allocator, size, *allocator->beside, error);
    allocator->reserved += fits ? *block_size : 0;
    pthread_mutex_unlock(&allocator->lock);
    return fits;
}

static struct chunk *take_new_block(struct allocator *allocator, uint64_t size, struct error *error) {
    uint64_t block_size, address = 0;
    if (!charge_block(allocator, size, &block_size, error))
        return NULL;
    struct chunk *chunk = malloc(sizeof *chunk);
    bool reserved = chunk ? allocator->device->ops->reserve(allocator->device, block_size, &address, error)
                          : fail(error, KILN_OUT_OF_MEMORY, "no host memory to track device memory");
    pthread_mutex_lock(&allocator->lock);
    if (reserved) {
        *chunk = (struct chunk){.address = address, .size = block_size, .block_size = block_size};
        claim(allocator, chunk, size);
    } else {
        allocator->reserved -= block_size;
        free(chunk);
        chunk = NULL;
    }
    pthread_mutex_unlock(&allocator->lock);
    return chunk;
}

static void absorb_next(struct chunk *chunk) {
    struct chunk *next = chunk->after;
    chunk->size += next->size;
    chunk->after = next->after;
    if (chunk->after)
        chunk->after->before = chunk;
    LIST_REMOVE(next, free_link);
    free(next);
}

void allocator_free(struct allocator *allocator, struct chunk *chunk) {
    pthread_mutex_lock(&allocator->lock);
    allocator->used -= chunk->size;
    mark_free(allocator, chunk);
    if (chunk->after && chunk->after->is_free)
        absorb_next(chunk);
    if (chunk->before && chunk->before->is_free)
        absorb_next(chunk->before);
    pthread_mutex_unlock(&allocator->lock);
}

void allocator_set_busy(struct allocator *allocator, bool busy) {
    atomic_store_explicit(&allocator->busy, busy, memory_order_relaxed);
}

bool allocator_is_busy(struct allocator *allocator) {
    return allocator->busy;
}

/* Gives an empty block if the queue is idle, or the need is urgent. *found says whether there is one at all.
 */
static struct chunk *take_empty_block(struct allocator *allocator, bool urgent, bool *found) {
    pthread_mutex_lock(&allocator->lock);
    struct chunk *chunk = LIST_FIRST(&allocator->free);
    while (chunk && chunk->size != chunk->block_size)
        chunk = LIST_NEXT(chunk, free_link);
    *found = chunk != NULL;
    if (allocator->busy && !urgent)
        chunk = NULL;
    if (chunk) {
        LIST_REMOVE(chunk, free_link);
        allocator->reserved -= chunk->size;
    }
    pthread_mutex_unlock(&allocator->lock);
    return chunk;
}

static bool trim(struct allocator *allocator, bool urgent) {
    bool found;
    for (struct chunk *block; (block = take_empty_block(allocator, urgent, &found));) {
        allocator->device->ops->release(allocator->device, block->address, block->size);
        free(block);
    }
    return !found;
}

bool allocator_trim(struct allocator *allocator) {
    return trim(allocator, false);
}

static bool fits_beside(struct allocator *allocator, uint64_t size, struct error *error) {
    pthread_mutex_lock(&allocator->lock);
    uint64_t beside = allocator->beside ? *allocator->beside : 0;
    bool fits = !allocator->beside || allocator->reserved + beside <= allocator->joint_limit ||
                fail_jointly(allocator, size, beside - size, error);
    pthread_mutex_unlock(&allocator->lock);
    return fits;
}

bool allocator_check_beside(struct allocator *allocator, uint64_t size, struct error *error) {
    return fits_beside(allocator, size, error) ||
           (trim(allocator, true) && fits_beside(allocator, size, error));
}

bool allocator_check_size(const struct allocator *allocator, uint64_t size, struct error *error) {
    return size <= allocator->limit ||
           fail(error, KILN_OUT_OF_MEMORY,
                "%" PRIu64 " bytes are more than the %" PRIu64 " that device_memory allows", size,
                allocator->limit);
}

static bool take(struct allocator *allocator, uint64_t size, bool urgent, struct chunk **chunk,
                 uint64_t *address, struct error *error) {
    if (!allocator_check_size(allocator, size, error))
        return false;
    size = size ? aligned(size) : DEVICE_ALIGNMENT;
    *chunk = take_best_fit(allocator, size, false);
    if (!*chunk)
        *chunk = take_new_block(allocator, size, error);
    if (!*chunk && error->status == KILN_OUT_OF_MEMORY && trim(allocator, urgent))
        *chunk = take_new_block(allocator, size, error);
    if (!*chunk && error->status == KILN_OUT_OF_MEMORY)
        *chunk = take_best_fit(allocator, size, true);
    if (*chunk)
        *address = (*chunk)->address;
    return *chunk != NULL;
}

bool allocator_take(struct allocator *allocator, uint64_t size, struct chunk **chunk, uint64_t *address,
                    struct error *error) {
    return take(allocator, size, false, chunk, address, error);
}

bool allocator_take_urgently(struct allocator *allocator, uint64_t size, struct chunk **chunk,
                             uint64_t *address, struct error *error) {
    return take(allocator, size, true, chunk, address, error);
}

uint64_t allocator_room(struct allocator *allocator) {
    pthread_mutex_lock(&allocator->lock);
    uint64_t room = room_above(allocator, allocator->used);
    pthread_mutex_unlock(&allocator->lock);
    return room;
}

uint64_t allocator_reserved(struct allocator *allocator) {
    pthread_mutex_lock(&allocator->lock);
    uint64_t reserved = allocator->reserved;
    pthread_mutex_unlock(&allocator->lock);
    return reserved;
}

uint64_t allocator_limit(const struct allocator *allocator) {
    return allocator->limit;
}
