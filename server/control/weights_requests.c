/* Uploading, publishing and attaching weights. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/control/connection.h"
#include "server/daemon.h"
#include "server/weights/names.h"

enum {
    NUMBERS_PER_EXTENT = 3
};

struct upload {
    struct upload_task task;
    struct file_extent extents[];
};

typedef char weights_name[LIMIT_TEXT_BYTES + 1];

static void finish_upload(struct upload_task *task) {
    struct request *request = task->context;
    request->succeeded = task->succeeded;
    request->error = task->error;
    free(task);
    if (!request->writing) {
        request_finish_create(request);
    } else if (request->succeeded) {
        request_succeed_plainly(request);
    } else {
        request_fail(request);
    }
}

static struct upload *new_upload(struct request *request, size_t extent_count) {
    struct upload *upload = calloc(1, sizeof *upload + extent_count * sizeof *upload->extents);
    if (!upload) {
        error_set(&request->error, KILN_OUT_OF_MEMORY, "no host memory for an upload");
        return NULL;
    }
    upload->task.batch =
        (struct batch){request->buffer, request->size, request->inline_in, -1, upload->extents, extent_count};
    upload->task.finish = finish_upload;
    upload->task.context = request;
    return upload;
}

static void launch(struct request *request, struct upload *upload) {
    upload->task.batch.fd = request->memfd;
    request->memfd = -1;
    uploader_add(&request->daemon->uploader, &upload->task);
}

/* Empty weights get no write, so their upload happens here. */
bool create_weights(struct request *request) {
    if (!binding_create(&request->daemon->catalog, request->connection->tenant, request->size,
                        &request->buffer, &request->error))
        return false;
    if (request->size == 0)
        return write_weights(request);
    request->succeeded = true;
    request_finish_create(request);
    return true;
}

bool write_weights(struct request *request) {
    struct upload *upload = new_upload(request, request->memfd >= 0);
    if (!upload)
        return false;
    if (request->memfd >= 0)
        upload->extents[0] = (struct file_extent){0, request->offset, request->size};
    launch(request, upload);
    return true;
}

static bool read_extents(struct request *request, const msgpack_object *numbers, struct file_extent *extents,
                         size_t count) {
    uint64_t at = request->offset, end = request->offset + request->size;
    for (size_t i = 0; i < count * NUMBERS_PER_EXTENT; i++)
        if (numbers[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return fail(&request->error, KILN_BAD_MESSAGE, "'extents' must hold only unsigned integers");
    for (size_t i = 0; i < count; i++, numbers += NUMBERS_PER_EXTENT) {
        struct file_extent extent = {numbers[0].via.u64, numbers[1].via.u64, numbers[2].via.u64};
        if (extent.offset < at || extent.offset > end || extent.size > end - extent.offset)
            return fail(&request->error, KILN_OUT_OF_BOUNDS,
                        "extent %zu has %" PRIu64 " bytes at offset %" PRIu64 ", but must lie from %" PRIu64
                        " to %" PRIu64,
                        i, extent.size, extent.offset, at, end);
        at = extent.offset + extent.size;
        extents[i] = extent;
    }
    return true;
}

static bool check_weights(const struct buffer *buffer, struct error *error) {
    return buffer->kind == BUFFER_WEIGHTS ||
           fail(error, KILN_BAD_HANDLE, "buffer %" PRIu64 " does not hold weights", buffer->id);
}

bool start_upload(struct request *request) {
    struct error *error = &request->error;
    const msgpack_object *extents = NULL;
    request->writing = true;
    if (!request_read_range(request, LIMIT_UPLOAD_BYTES) || !check_weights(request->buffer, error) ||
        !request_check_writable(request) ||
        !message_read(&request->message.data, error, REQUIRED("extents", FIELD_ARRAY, &extents)))
        return false;
    size_t numbers = extents->via.array.size, count = numbers / NUMBERS_PER_EXTENT;
    if (numbers % NUMBERS_PER_EXTENT)
        return fail(error, KILN_BAD_MESSAGE, "'extents' holds %zu numbers, but each extent has three",
                    numbers);
    if (count && request->memfd < 0)
        return fail(error, KILN_BAD_MESSAGE, "extents need a file in 'memfd'");
    struct upload *upload = new_upload(request, count);
    if (!upload || !read_extents(request, extents->via.array.ptr, upload->extents, count)) {
        free(upload);
        return false;
    }
    launch(request, upload);
    return true;
}

static bool read_name(struct request *request, weights_name name) {
    const msgpack_object *text = NULL;
    return message_read(&request->message.data, &request->error, REQUIRED("name", FIELD_TEXT, &text)) &&
           message_copy_text(text, "the name", name, sizeof(weights_name), &request->error) &&
           (*name || fail(&request->error, KILN_INVALID_ARGUMENT, "the name is empty"));
}

bool start_publish(struct request *request) {
    struct error *error = &request->error;
    weights_name name;
    wire_name group = "";
    if (!request_find_buffer(request) || !check_weights(request->buffer, error) ||
        !buffer_check_written(request->buffer, error) || !read_name(request, name) ||
        !message_read(&request->message.data, error, OPTIONAL("group", FIELD_NAME, group)) ||
        !names_publish(request->buffer->binding->weights, request->connection->tenant, name, group, error))
        return false;
    request_succeed_plainly(request);
    return true;
}

bool start_attach(struct request *request) {
    weights_name name;
    if (!read_name(request, name) || !request_check_room(request))
        return false;
    request->succeeded = binding_attach(&request->daemon->catalog, request->connection->tenant, name,
                                        &request->buffer, &request->error);
    request_finish_create(request);
    return true;
}
