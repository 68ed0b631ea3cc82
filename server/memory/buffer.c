#include "server/memory/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/bounds.h"
#include "protocol/transport.h"

static struct buffer *new_buffer(struct store *store, enum buffer_kind kind, uint64_t size,
                                 struct error *error) {
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory to track a buffer");
        return NULL;
    }
    *buffer = (struct buffer){.store = store,
                              .kind = kind,
                              .id = kind == BUFFER_SCRATCH ? 0 : ++store->last_id,
                              .size = size,
                              .references = 1,
                              .unwritten = kind == BUFFER_WEIGHTS ? size : 0};
    return buffer;
}

static bool drop_idle_stage(struct store *store, uint64_t size) {
    uint64_t room = allocator_room(store->allocator) + store->cached_bytes;
    return store->give_way && store->give_way(store->merger, size > room ? size - room : 0);
}

/* Stages go before weights, since they are quicker to make again. */
static bool take_memory(struct store *store, uint64_t size, struct chunk **chunk, uint64_t *address,
                        struct error *error) {
    bool has_cache = store->cached_bytes > 0;
    if (allocator_take(store->allocator, size, chunk, address, error))
        return true;
    if (error->status != KILN_OUT_OF_MEMORY ||
        (!has_cache && store->cached_bytes == 0 && !drop_idle_stage(store, size)))
        return false;
    for (bool evicted = true; !allocator_take_urgently(store->allocator, size, chunk, address, error);) {
        if (!evicted || error->status != KILN_OUT_OF_MEMORY)
            return false;
        /* Another thread may have evicted, so one more try follows. */
        evicted = drop_idle_stage(store, size) || store->evict(store->catalog, size);
    }
    return true;
}

bool store_take_weights(struct store *store, uint64_t size, struct chunk **chunk, uint64_t *address,
                        struct error *error) {
    if (!take_memory(store, size, chunk, address, error))
        return false;
    store->bytes[BUFFER_WEIGHTS] += size;
    return true;
}

void store_free_weights(struct store *store, struct chunk *chunk, uint64_t size) {
    store->bytes[BUFFER_WEIGHTS] -= size;
    allocator_free(store->allocator, chunk);
    store->on_garbage(store->context);
}

bool buffer_bind(struct store *store, uint64_t size, struct binding *binding,
                 void (*unbind)(struct binding *binding), struct buffer **buffer, struct error *error) {
    *buffer = new_buffer(store, BUFFER_WEIGHTS, size, error);
    if (!*buffer) {
        unbind(binding);
        return false;
    }
    (*buffer)->binding = binding;
    (*buffer)->unbind = unbind;
    store->buffers++;
    return true;
}

bool buffer_check_written(const struct buffer *buffer, struct error *error) {
    uint64_t unwritten = buffer->unwritten;
    return unwritten == 0 || fail(error, KILN_BAD_HANDLE,
                                  "the last %" PRIu64 " bytes of weights %" PRIu64 " are not written yet",
                                  unwritten, buffer->id);
}

bool buffer_allocate(struct store *store, enum buffer_kind kind, uint64_t size, struct buffer **buffer,
                     struct error *error) {
    struct buffer *created = new_buffer(store, kind, size, error);
    if (!created || !take_memory(store, size, &created->chunk, &created->address, error)) {
        free(created);
        return false;
    }
    store->bytes[kind] += size;
    store->buffers += kind != BUFFER_SCRATCH;
    if (kind != BUFFER_SCRATCH && size &&
        !store->device->ops->zero(store->device, created->address, size, error)) {
        buffer_drop(created);
        return false;
    }
    *buffer = created;
    return true;
}

bool buffer_allocate_within(struct store *store, struct quota *quota, enum buffer_kind kind, uint64_t size,
                            struct buffer **buffer, struct error *error) {
    if (!quota_charge(quota, size, error))
        return false;
    if (!buffer_allocate(store, kind, size, buffer, error)) {
        quota_refund(quota, size);
        return false;
    }
    (*buffer)->quota = quota;
    return true;
}

static bool try_charge_shared(struct store *store, uint64_t size, struct error *error) {
    uint64_t used = store->bytes[BUFFER_SHARED], limit = store->shared_limit;
    if (store->mappings >= LIMIT_SHARED_BUFFERS)
        return fail(error, KILN_LIMIT_EXCEEDED, "the daemon already maps %d shared buffers, its limit",
                    LIMIT_SHARED_BUFFERS);
    do
        if (used > limit || size > limit - used)
            return fail(error, KILN_OUT_OF_MEMORY,
                        "no room for %" PRIu64 " shared bytes: %" PRIu64 " are in use, of the %" PRIu64
                        " that shared_memory allows",
                        size, used, limit);
    while (!atomic_compare_exchange_weak(&store->bytes[BUFFER_SHARED], &used, used + size));
    return true;
}

/* Where shared buffers and the device draw on one memory, idle stages and cached weights make room. */
static bool charge_shared(struct store *store, uint64_t size, struct error *error) {
    while (try_charge_shared(store, size, error)) {
        if (allocator_check_beside(store->allocator, size, error))
            return true;
        store->bytes[BUFFER_SHARED] -= size;
        if (!drop_idle_stage(store, size) && !(store->cached_bytes && store->evict(store->catalog, size)))
            break;
    }
    return false;
}

static bool map(struct store *store, int memfd, uint64_t size, struct buffer **buffer, struct error *error) {
    void *data;
    if (!charge_shared(store, size, error))
        return false;
    struct buffer *created = new_buffer(store, BUFFER_SHARED, size, error);
    if (!created || !memfd_map(memfd, size, &data, error)) {
        store->bytes[BUFFER_SHARED] -= size;
        free(created);
        return false;
    }
    created->address = (uintptr_t)data;
    store->buffers++;
    store->mappings++;
    *buffer = created;
    return true;
}

bool buffer_map(struct store *store, struct quota *quota, int memfd, uint64_t size, struct buffer **buffer,
                struct error *error) {
    if (!quota_charge_mapping(quota, size, error))
        return false;
    if (!map(store, memfd, size, buffer, error)) {
        quota_refund_mapping(quota, size);
        return false;
    }
    (*buffer)->quota = quota;
    return true;
}

/* A busy device keeps dropped buffers attached. The limits stop those from crowding out living ones. */
void buffer_attach(struct buffer *buffer) {
    struct store *store = buffer->store;
    struct error refusal;
    store->attached_bytes += buffer->size;
    store->attachments++;
    if (buffer->size && store->attached_bytes <= store->shared_limit &&
        store->attachments <= LIMIT_SHARED_BUFFERS / 2 &&
        store->device->ops->map_host(store->device, (void *)(uintptr_t)buffer->address, buffer->size,
                                     &buffer->attached_at, &refusal))
        return;
    buffer->attached_at = 0;
    store->attached_bytes -= buffer->size;
    store->attachments--;
}

static void bury(struct buffer *buffer) {
    _Atomic(struct buffer *) *list =
        buffer->attached_at ? &buffer->store->dead_attachments : &buffer->store->dead_mappings;
    buffer->next_dead = *list;
    while (!atomic_compare_exchange_weak(list, &buffer->next_dead, buffer))
        continue;
}

struct buffer *buffer_hold(struct buffer *buffer) {
    buffer->references++;
    return buffer;
}

void buffer_drop(struct buffer *buffer) {
    if (!buffer || --buffer->references > 0)
        return;
    struct store *store = buffer->store;
    store->buffers -= buffer->kind != BUFFER_SCRATCH;
    if (buffer->kind == BUFFER_WEIGHTS) {
        buffer->unbind(buffer->binding);
        free(buffer);
        return;
    }
    store->bytes[buffer->kind] -= buffer->size;
    if (buffer->kind == BUFFER_SHARED) {
        quota_refund_mapping(buffer->quota, buffer->size);
        bury(buffer);
    } else {
        quota_refund(buffer->quota, buffer->size);
        allocator_free(store->allocator, buffer->chunk);
        free(buffer);
    }
    store->on_garbage(store->context);
}

void store_sweep(struct store *store) {
    for (struct buffer *buffer = atomic_exchange(&store->dead_mappings, NULL), *next; buffer; buffer = next) {
        next = buffer->next_dead;
        memfd_unmap((void *)(uintptr_t)buffer->address, buffer->size);
        store->mappings--;
        free(buffer);
    }
}

bool store_detach(struct store *store) {
    bool all = true;
    for (struct buffer *buffer = atomic_exchange(&store->dead_attachments, NULL), *next; buffer;
         buffer = next) {
        next = buffer->next_dead;
        all = all && !allocator_is_busy(store->allocator);
        if (all) {
            store->device->ops->unmap_host(store->device, (void *)(uintptr_t)buffer->address);
            buffer->attached_at = 0;
            store->attached_bytes -= buffer->size;
            store->attachments--;
        }
        bury(buffer);
    }
    return all;
}

bool buffer_write(struct buffer *buffer, uint64_t offset, const void *data, size_t size,
                  struct error *error) {
    struct device *device = buffer->store->device;
    if (buffer->kind != BUFFER_SHARED)
        return device->ops->write(device, buffer->address + offset, data, size, error);
    memcpy((char *)(uintptr_t)buffer->address + offset, data, size);
    return true;
}

bool buffer_read(struct buffer *buffer, uint64_t offset, void *data, size_t size, struct error *error) {
    struct device *device = buffer->store->device;
    if (buffer->kind != BUFFER_SHARED)
        return device->ops->read(device, buffer->address + offset, data, size, error);
    memcpy(data, (const char *)(uintptr_t)buffer->address + offset, size);
    return true;
}
