/* Copies to and from buffers: inside the message when small, otherwise piece by piece through one memfd. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "protocol/clock.h"
#include "protocol/transport.h"

static void start_transfer(struct control *control, const char *request, const kiln_buffer *buffer,
                           size_t offset, size_t size, size_t more_fields) {
    control_start(control, buffer->client, request, 3 + more_fields);
    put_uint(&control->writer, "buffer", buffer->id);
    put_uint(&control->writer, "offset", offset);
    put_uint(&control->writer, "size", size);
}

static bool write_inline(const kiln_buffer *buffer, size_t offset, const void *data, size_t size) {
    struct control control;
    start_transfer(&control, "write", buffer, offset, size, 1);
    put_bytes(&control.writer, "data", data, size);
    return control_run(&control);
}

static bool read_inline(const kiln_buffer *buffer, size_t offset, void *data, size_t size) {
    struct control control;
    const msgpack_object *bytes = NULL;
    start_transfer(&control, "read", buffer, offset, size, 0);
    if (!control_call(&control))
        return false;
    bool whole =
        message_read(control.result, last_error(), REQUIRED("data", FIELD_BYTES, &bytes)) &&
        (bytes->via.bin.size == size || fail(last_error(), KILN_BAD_MESSAGE,
                                             "the daemon sent %u bytes, not %zu", bytes->via.bin.size, size));
    if (whole)
        memcpy(data, bytes->via.bin.ptr, size);
    control_end(&control);
    return whole;
}

/* The memfd is never mapped here, so that it adds nothing to this process's resident memory. */
bool copy_through_memfd(int memfd, bool writing, char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = writing ? pwrite(memfd, data + done, size - done, (off_t)done)
                                : pread(memfd, data + done, size - done, (off_t)done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return fail_errno(last_error(), "cannot copy through shared memory");
    }
    return true;
}

static bool move_piece(const kiln_buffer *buffer, int memfd, bool writing, size_t offset, char *data,
                       size_t size) {
    struct control control;
    if (writing && !copy_through_memfd(memfd, true, data, size))
        return false;
    start_transfer(&control, writing ? "write" : "read", buffer, offset, size, 1);
    return control_put_memfd(&control, memfd) && control_run(&control) &&
           (writing || copy_through_memfd(memfd, false, data, size));
}

static bool move_pieces(const kiln_buffer *buffer, bool writing, size_t offset, char *data, size_t size) {
    size_t piece = size < LIMIT_PIECE_BYTES ? size : LIMIT_PIECE_BYTES;
    int memfd = -1;
    bool moved = memfd_make("kiln-transfer", piece, &memfd, last_error());
    for (size_t done = 0; moved && done < size; done += piece)
        moved = move_piece(buffer, memfd, writing, offset + done, data + done,
                           size - done < piece ? size - done : piece);
    close_fd(&memfd);
    return moved;
}

bool buffer_upload(kiln_buffer *buffer, size_t offset, const void *data, size_t size) {
    return size <= LIMIT_INLINE_BYTES ? write_inline(buffer, offset, data, size)
                                      : move_pieces(buffer, true, offset, (char *)data, size);
}

/* The daemon would wait for the jobs too, but only this side can empty a full completion ring. */
static bool prepare(const kiln_buffer *buffer, size_t offset, const void *data, size_t size) {
    if (!given(buffer) || (size && !given(data)) || !client_usable(buffer->client))
        return false;
    if (offset > buffer->size || size > buffer->size - offset)
        return fail(last_error(), KILN_OUT_OF_BOUNDS,
                    "%zu bytes at offset %zu leave buffer %" PRIu64 ", which holds %zu", size, offset,
                    buffer->id, buffer->size);
    return client_await(buffer->client, buffer->client->submitted, NO_DEADLINE);
}

kiln_status kiln_buffer_write(kiln_buffer *buffer, size_t offset, const void *data, size_t size) {
    if (!prepare(buffer, offset, data, size))
        return status_of(false);
    if (buffer->is_weights)
        return status_of(fail(last_error(), KILN_READ_ONLY,
                              "buffer %" PRIu64 " holds weights, which never change", buffer->id));
    if (size == 0)
        return KILN_OK;
    if (!buffer->data)
        return status_of(buffer_upload(buffer, offset, data, size));
    memmove((char *)buffer->data + offset, data, size);
    return KILN_OK;
}

kiln_status kiln_buffer_read(kiln_buffer *buffer, size_t offset, void *data, size_t size) {
    if (!prepare(buffer, offset, data, size))
        return status_of(false);
    if (size == 0)
        return KILN_OK;
    if (!buffer->data)
        return status_of(size <= LIMIT_INLINE_BYTES ? read_inline(buffer, offset, data, size)
                                                    : move_pieces(buffer, false, offset, data, size));
    memmove(data, (const char *)buffer->data + offset, size);
    return KILN_OK;
}
