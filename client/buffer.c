#include <stdlib.h>

#include "client/client.h"
#include "protocol/transport.h"

void buffer_forget(kiln_buffer *buffer) {
    LIST_REMOVE(buffer, link);
    memfd_unmap(buffer->data, buffer->size);
    free(buffer);
}

/* `memfd` is -1 unless the buffer is shared. */
static bool register_buffer(kiln_buffer *buffer, const char *kind, int memfd) {
    struct control control;
    control_start(&control, buffer->client, "create", memfd < 0 ? 2 : 3);
    put_text(&control.writer, "kind", kind);
    put_uint(&control.writer, "size", buffer->size);
    if ((memfd >= 0 && !control_put_memfd(&control, memfd)) || !control_call(&control))
        return false;
    bool named = message_read(control.result, last_error(), REQUIRED("buffer", FIELD_UINT, &buffer->id));
    control_end(&control);
    return named;
}

static bool register_shared(kiln_buffer *buffer) {
    int memfd = -1;
    bool registered = memfd_make("kiln-shared", buffer->size, &memfd, last_error()) &&
                      memfd_map(memfd, buffer->size, &buffer->data, last_error()) &&
                      register_buffer(buffer, "shared", memfd);
    close_fd(&memfd);
    return registered;
}

bool buffer_begin(kiln_client *client, size_t size, kiln_buffer **buffer) {
    if (!given(buffer))
        return false;
    *buffer = NULL;
    if (!given(client) || !client_usable(client))
        return false;
    *buffer = malloc(sizeof **buffer);
    if (!*buffer)
        return fail(last_error(), KILN_OUT_OF_MEMORY, "no memory for a buffer's handle");
    **buffer = (kiln_buffer){.client = client, .size = size};
    LIST_INSERT_HEAD(&client->buffers, *buffer, link);
    return true;
}

bool buffer_settle(bool registered, kiln_buffer **buffer) {
    if (!registered) {
        buffer_forget(*buffer);
        *buffer = NULL;
    }
    return registered;
}

kiln_status kiln_shared_create(kiln_client *client, size_t size, kiln_buffer **buffer) {
    return status_of(buffer_begin(client, size, buffer) && buffer_settle(register_shared(*buffer), buffer));
}

kiln_status kiln_device_create(kiln_client *client, size_t size, kiln_buffer **buffer) {
    return status_of(buffer_begin(client, size, buffer) &&
                     buffer_settle(register_buffer(*buffer, "device", -1), buffer));
}

bool buffer_create_weights(kiln_client *client, size_t size, kiln_buffer **buffer) {
    if (!buffer_begin(client, size, buffer))
        return false;
    (*buffer)->is_weights = true;
    return buffer_settle(register_buffer(*buffer, "weights", -1), buffer);
}

kiln_status kiln_buffer_release(kiln_buffer *buffer) {
    if (!buffer)
        return KILN_OK;
    bool released = client_usable(buffer->client);
    if (released) {
        struct control control;
        control_start(&control, buffer->client, "release", 1);
        put_uint(&control.writer, "buffer", buffer->id);
        released = control_run(&control);
    }
    buffer_forget(buffer);
    return status_of(released);
}

uint64_t kiln_buffer_id(const kiln_buffer *buffer) {
    return buffer ? buffer->id : 0;
}

size_t kiln_buffer_size(const kiln_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

void *kiln_buffer_data(const kiln_buffer *buffer) {
    return buffer ? buffer->data : NULL;
}

/* An absurd rank or shape is kept as it is, to be refused with its numbers when the view is used. */
kiln_tensor kiln_dense(const kiln_buffer *buffer, size_t offset, kiln_dtype dtype, uint32_t rank,
                       const int64_t *shape) {
    kiln_tensor view = {.buffer = kiln_buffer_id(buffer), .offset = offset, .dtype = dtype, .rank = rank};
    uint64_t stride = 1;
    for (uint32_t axis = rank <= KILN_MAX_RANK ? rank : 0; axis-- > 0;) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = (int64_t)stride;
        stride *= shape[axis] > 0 ? (uint64_t)shape[axis] : 1;
    }
    return view;
}

kiln_tensor kiln_matrix(const kiln_buffer *buffer, size_t offset, kiln_dtype dtype, int64_t rows,
                        int64_t cols) {
    return kiln_dense(buffer, offset, dtype, 2, (const int64_t[]){rows, cols});
}
