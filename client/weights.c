/* Weights from files, and weights by name. */
#include <fcntl.h>
#include <inttypes.h>

#include "client/client.h"

enum {
    BATCH_BYTES = 64 << 20, /* between two reports of progress */
    BATCH_EXTENTS = 1024
};

/* One request: a range of the weights, and the extents of one file that reach into it. */
struct batch {
    uint64_t start, end;
    const kiln_extent *extents;
    size_t count;
};

static bool check_upload(const kiln_upload *upload) {
    if (!given(upload) || !check_struct(upload, sizeof *upload, "kiln_upload") ||
        (upload->extent_count && !given(upload->extents)))
        return false;
    if (upload->flags)
        return fail(last_error(), KILN_INVALID_ARGUMENT, "kiln_upload: flags is 0x%x, but none is defined",
                    upload->flags);
    uint64_t at = 0;
    for (size_t i = 0; i < upload->extent_count; i++) {
        const kiln_extent *extent = &upload->extents[i];
        if (extent->offset < at || extent->offset > upload->size ||
            extent->size > upload->size - extent->offset)
            return fail(last_error(), KILN_OUT_OF_BOUNDS,
                        "extent %zu has %" PRIu64 " bytes at offset %" PRIu64 ", but must lie from %" PRIu64
                        " to %" PRIu64,
                        i, extent->size, extent->offset, at, upload->size);
        if (extent->file_offset > INT64_MAX)
            return fail(last_error(), KILN_BAD_FILE,
                        "extent %zu begins at %" PRIu64 ", past the end of any file", i, extent->file_offset);
        if ((i == 0 || extent->fd != extent[-1].fd) && fcntl(extent->fd, F_GETFD) < 0)
            return fail(last_error(), KILN_BAD_FILE, "extent %zu: descriptor %d is not open", i, extent->fd);
        at = extent->offset + extent->size;
    }
    return true;
}

/* *next is the first extent that is not done. Where the file changes, the range may be empty. */
static struct batch next_batch(const kiln_upload *upload, uint64_t start, size_t *next) {
    uint64_t room = BATCH_BYTES - start % BATCH_BYTES;
    struct batch batch = {start, upload->size - start < room ? upload->size : start + room, NULL, 0};
    for (; *next < upload->extent_count && upload->extents[*next].offset < batch.end; ++*next) {
        const kiln_extent *extent = &upload->extents[*next];
        batch.extents = batch.extents ? batch.extents : extent;
        if (batch.count == BATCH_EXTENTS || extent->fd != batch.extents->fd) {
            batch.end = extent->offset;
            break;
        }
        batch.count++;
        if (extent->offset + extent->size > batch.end)
            break;
    }
    return batch;
}

static bool send_batch(const kiln_buffer *buffer, const struct batch *batch) {
    struct control control;
    control_start(&control, buffer->client, "upload", batch->count ? 5 : 4);
    put_uint(&control.writer, "buffer", buffer->id);
    put_uint(&control.writer, "offset", batch->start);
    put_uint(&control.writer, "size", batch->end - batch->start);
    put_array(&control.writer, "extents", 3 * batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        const kiln_extent *extent = &batch->extents[i];
        uint64_t from = extent->offset > batch->start ? extent->offset : batch->start;
        uint64_t to = extent->offset + extent->size < batch->end ? extent->offset + extent->size : batch->end;
        put_uint(&control.writer, NULL, extent->file_offset + (from - extent->offset));
        put_uint(&control.writer, NULL, from);
        put_uint(&control.writer, NULL, to - from);
    }
    return (batch->count == 0 || control_put_memfd(&control, batch->extents->fd)) && control_run(&control);
}

static bool send_batches(const kiln_buffer *buffer, const kiln_upload *upload) {
    size_t next = 0;
    uint64_t done = 0;
    do {
        struct batch batch = next_batch(upload, done, &next);
        if (batch.end > done && !send_batch(buffer, &batch))
            return false;
        done = batch.end;
        if (upload->progress && upload->progress(upload->context, done, upload->size) != 0)
            return fail(last_error(), KILN_CANCELLED,
                        "the upload was cancelled after %" PRIu64 " of %" PRIu64 " bytes", done,
                        upload->size);
    } while (done < upload->size);
    return true;
}

/* Releases weights whose upload failed, and keeps that failure. */
static kiln_status finish(bool uploaded, kiln_buffer **buffer) {
    if (uploaded)
        return KILN_OK;
    struct error cause = *last_error();
    kiln_buffer_release(*buffer);
    *buffer = NULL;
    *last_error() = cause;
    return cause.status;
}

kiln_status kiln_weights_create(kiln_client *client, const void *data, size_t size, kiln_buffer **buffer) {
    if (!buffer_create_weights(client, size, buffer))
        return status_of(false);
    return finish(size == 0 || (given(data) && buffer_upload(*buffer, 0, data, size)), buffer);
}

kiln_status kiln_weights_upload(kiln_client *client, const kiln_upload *upload, kiln_buffer **buffer) {
    if (!given(buffer))
        return status_of(false);
    *buffer = NULL;
    if (!check_upload(upload) || !buffer_create_weights(client, upload->size, buffer))
        return status_of(false);
    return finish(send_batches(*buffer, upload), buffer);
}

kiln_status kiln_weights_publish(kiln_buffer *buffer, const char *name, const char *group) {
    struct control control;
    if (!given(buffer) || !given(name) || !client_usable(buffer->client))
        return status_of(false);
    control_start(&control, buffer->client, "publish", 3);
    put_uint(&control.writer, "buffer", buffer->id);
    put_text(&control.writer, "name", name);
    put_text(&control.writer, "group", group ? group : "");
    return status_of(control_run(&control));
}

static bool attach(kiln_client *client, const char *name, kiln_buffer *buffer) {
    struct control control;
    uint64_t size = 0;
    control_start(&control, client, "attach", 1);
    put_text(&control.writer, "name", name);
    if (!control_call(&control))
        return false;
    bool named = message_read(control.result, last_error(), REQUIRED("buffer", FIELD_UINT, &buffer->id),
                              REQUIRED("size", FIELD_UINT, &size));
    control_end(&control);
    buffer->size = size;
    buffer->is_weights = true;
    return named;
}

kiln_status kiln_weights_attach(kiln_client *client, const char *name, kiln_buffer **buffer) {
    if (!buffer_begin(client, 0, buffer))
        return status_of(false);
    return status_of(buffer_settle(given(name) && attach(client, name, *buffer), buffer));
}
