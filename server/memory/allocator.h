/* Divides large blocks of device memory, because reserving and releasing them is slow and releasing stalls
 * behind running kernels. Thread-safe; its lock is never held during a call to the device. */
#ifndef KILN_SERVER_MEMORY_ALLOCATOR_H
#define KILN_SERVER_MEMORY_ALLOCATOR_H

#include "kernels/core/device.h"

struct allocator;
struct chunk;

/* It never reserves more than `limit` bytes in all. NULL when host memory runs out. */
struct allocator *allocator_create(struct device *device, uint64_t limit);

/* What is reserved above a lower limit stays. Unless it is NULL, *beside counts bytes that others take from
 * the same memory, and both together stay within `joint_limit`. */
void allocator_set_limit(struct allocator *allocator, uint64_t limit, const _Atomic uint64_t *beside,
                         uint64_t joint_limit);

/* Call it once *beside has grown by `size`. It releases empty blocks if need be, and fails with
 * KILN_OUT_OF_MEMORY if that is not enough. */
bool allocator_check_beside(struct allocator *allocator, uint64_t size, struct error *error);

/* After every chunk is freed. */
void allocator_destroy(struct allocator *allocator);

/* The memory is aligned to DEVICE_ALIGNMENT and holds anything. Fails with KILN_OUT_OF_MEMORY. */
bool allocator_take(struct allocator *allocator, uint64_t size, struct chunk **chunk, uint64_t *address,
                    struct error *error);

/* The same, but it releases empty blocks even while the queue is busy, which waits for running kernels. */
bool allocator_take_urgently(struct allocator *allocator, uint64_t size, struct chunk **chunk,
                             uint64_t *address, struct error *error);

/* Fails as allocator_take does for a size that could never be had. */
bool allocator_check_size(const struct allocator *allocator, uint64_t size, struct error *error);

/* Quick: it never calls the device. */
void allocator_free(struct allocator *allocator, struct chunk *chunk);

/* While the device's queue is busy, no block is released. Takes no lock. */
void allocator_set_busy(struct allocator *allocator, bool busy);
bool allocator_is_busy(struct allocator *allocator);

/* Releases empty blocks. False if some remain because the queue is busy. */
bool allocator_trim(struct allocator *allocator);

uint64_t allocator_reserved(struct allocator *allocator);
uint64_t allocator_limit(const struct allocator *allocator);

/* The limit, less what is in use. */
uint64_t allocator_room(struct allocator *allocator);

#endif
