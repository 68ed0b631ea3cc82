#include "client/ggml/buffer.h"

#include <sys/queue.h>

#include "client/ggml/compute.h"
#include "client/ggml/host.h"

enum {
    BASE_ADDRESS = 4096, /* of every buffer: ggml only adds offsets to it */
    LONGEST_FILL = 1 << 30
};

struct store {
    LIST_ENTRY(store) link;
    const struct gg_buffer_fields *fields;
    kiln_buffer *whole;
    struct weights weights;
    bool by_tensor;
    struct error failure;
};

static LIST_HEAD(, store) stores;

static struct store *store_of(const struct gg_buffer *buffer) {
    return host_buffer_fields(buffer)->context;
}

static size_t offset_of(const struct gg_tensor *tensor) {
    return (uintptr_t)tensor->data - BASE_ADDRESS;
}

/* Decides what the buffer is, at its first use. */
static bool bind(struct store *store, struct error *error) {
    size_t size = store->fields->size;
    if (store->whole || store->by_tensor)
        return true;
    store->by_tensor = store->fields->usage == GG_USAGE_WEIGHTS && !store->weights.is_irregular;
    if (store->by_tensor)
        return true;
    weights_clear(&store->weights);
    return done(store->fields->usage == GG_USAGE_COMPUTE
                    ? kiln_shared_create(session_client(), size, &store->whole)
                    : kiln_device_create(session_client(), size, &store->whole),
                error);
}

static char *mapping_of(const struct store *store) {
    return store->whole ? kiln_buffer_data(store->whole) : NULL;
}

static bool write_bytes(struct store *store, size_t offset, const void *data, size_t size,
                        struct error *error) {
    if (store->by_tensor)
        return weights_write(&store->weights, offset, data, size, error);
    if (!mapping_of(store))
        return done(kiln_buffer_write(store->whole, offset, data, size), error);
    memcpy(mapping_of(store) + offset, data, size);
    return true;
}

static bool read_bytes(struct store *store, size_t offset, void *data, size_t size, struct error *error) {
    if (store->by_tensor)
        return weights_read(&store->weights, offset, data, size, error);
    if (!mapping_of(store))
        return done(kiln_buffer_read(store->whole, offset, data, size), error);
    memcpy(data, mapping_of(store) + offset, size);
    return true;
}

static bool fill_bytes(struct store *store, size_t offset, uint8_t value, size_t size, struct error *error) {
    if (store->by_tensor)
        return weights_fill(&store->weights, offset, value, size, error);
    for (size_t part; size > 0; offset += part, size -= part) {
        part = size < LONGEST_FILL ? size : LONGEST_FILL;
        kiln_tensor out = kiln_matrix(store->whole, offset, KILN_U8, 1, (int64_t)part);
        kiln_request request = {.struct_size = sizeof request,
                                .op = "fill",
                                .operands = &(kiln_operand){"out", &out},
                                .operand_count = 1,
                                .params = &(kiln_param){"value", KILN_VALUE_INT, 0, {.integer = value}},
                                .param_count = 1};
        if (!done(kiln_run(session_client(), &request), error))
            return false;
    }
    return true;
}

static void blame(struct store *store, const struct gg_tensor *tensor) {
    if (tensor)
        error_prefix(&store->failure, "storing %.*s", GG_NAME_BYTES, tensor->name);
    else
        error_prefix(&store->failure, "a buffer of %zu bytes", store->fields->size);
    host_report(&store->failure);
}

static void set_tensor(struct gg_buffer *buffer, struct gg_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    struct store *store = store_of(buffer);
    session_lock();
    if (size && !store->failure.status &&
        !(bind(store, &store->failure) &&
          write_bytes(store, offset_of(tensor) + offset, data, size, &store->failure)))
        blame(store, tensor);
    session_unlock();
}

static void fill(struct store *store, const struct gg_tensor *tensor, size_t offset, uint8_t value,
                 size_t size) {
    session_lock();
    bool needless = value == 0 && !store->whole && !store->by_tensor; /* new memory holds zeros */
    if (!store->failure.status && !(bind(store, &store->failure) &&
                                    (needless || fill_bytes(store, offset, value, size, &store->failure))))
        blame(store, tensor);
    session_unlock();
}

static void fill_tensor(struct gg_buffer *buffer, struct gg_tensor *tensor, uint8_t value, size_t offset,
                        size_t size) {
    fill(store_of(buffer), tensor, offset_of(tensor) + offset, value, size);
}

static void clear(struct gg_buffer *buffer, uint8_t value) {
    fill(store_of(buffer), NULL, 0, value, host_buffer_fields(buffer)->size);
}

/* The caller cannot be told of a failure, and would save or use whatever `data` holds. */
static void get_tensor(struct gg_buffer *buffer, const struct gg_tensor *tensor, void *data, size_t offset,
                       size_t size) {
    struct store *store = store_of(buffer);
    struct error error;
    session_lock();
    if (store->failure.status)
        error = store->failure;
    if (size && (store->failure.status || !bind(store, &error) ||
                 !read_bytes(store, offset_of(tensor) + offset, data, size, &error))) {
        error_prefix(&error, "reading %.*s", GG_NAME_BYTES, tensor->name);
        host_report(&error);
        _Exit(EXIT_FAILURE);
    }
    session_unlock();
}

static enum gg_status note_tensor(struct gg_buffer *buffer, struct gg_tensor *tensor) {
    struct store *store = store_of(buffer);
    if (!tensor->view_src && store->fields->usage != GG_USAGE_COMPUTE) {
        session_lock();
        if (!store->whole)
            weights_note(&store->weights, tensor, offset_of(tensor), host.size_of(tensor));
        session_unlock();
    }
    return GG_SUCCESS;
}

static void *base_of(struct gg_buffer *buffer) {
    (void)buffer;
    return (void *)BASE_ADDRESS;
}

static void release(struct gg_buffer *buffer) {
    struct store *store = store_of(buffer);
    session_lock();
    if (store->whole || store->by_tensor)
        compute_forget(); /* programs would keep the memory */
    LIST_REMOVE(store, link);
    kiln_buffer_release(store->whole);
    weights_clear(&store->weights);
    session_unlock();
    free(store);
}

bool buffers_check(struct error *error) {
    for (const struct store *store = LIST_FIRST(&stores); store; store = LIST_NEXT(store, link)) {
        if (store->failure.status) {
            *error = store->failure;
            return false;
        }
    }
    return true;
}

bool buffers_usable(void) {
    struct error error;
    session_lock();
    bool usable = buffers_check(&error);
    session_unlock();
    if (!usable)
        host_report(&error);
    return usable;
}

struct gg_buffer *buffer_allocate(struct gg_buffer_type *type, size_t size) {
    static const gg_slot TABLE[GG_OLD_BUFFER_SLOTS + GG_SLOTS_2D] = {
        (gg_slot)release,    (gg_slot)base_of,    (gg_slot)note_tensor, (gg_slot)fill_tensor,
        (gg_slot)set_tensor, (gg_slot)get_tensor, [9] = (gg_slot)clear};
    struct store *store = buffers_usable() ? calloc(1, sizeof *store) : NULL;
    if (!store)
        return NULL;
    struct gg_buffer *buffer = host_make_buffer(type, TABLE, store, size);
    store->fields = host_buffer_fields(buffer);
    session_lock();
    LIST_INSERT_HEAD(&stores, store, link);
    session_unlock();
    return buffer;
}

bool buffer_find(const struct gg_tensor *tensor, bool for_writing, struct home *home, struct error *error) {
    if (!tensor->buffer || host_buffer_fields(tensor->buffer)->type->allocate != (gg_slot)buffer_allocate ||
        !store_of(tensor->buffer))
        return fail(error, KILN_BAD_HANDLE, "%.*s is not in a buffer of kiln's", GG_NAME_BYTES, tensor->name);
    struct store *store = store_of(tensor->buffer);
    size_t offset = offset_of(tensor);
    if (!bind(store, error))
        return false;
    if (store->by_tensor)
        return weights_find(&store->weights, offset, host.size_of(tensor), for_writing, home, error);
    *home = (struct home){store->whole, offset, mapping_of(store) ? mapping_of(store) + offset : NULL, false};
    return true;
}

enum gg_usage buffer_usage(const struct gg_tensor *tensor) {
    return tensor->buffer ? host_buffer_fields(tensor->buffer)->usage : GG_USAGE_ANY;
}
