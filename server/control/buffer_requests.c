/* Creating, releasing, writing and reading buffers. Whatever may be slow runs on libuv's pool. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/transport.h"
#include "server/control/connection.h"
#include "server/daemon.h"

static struct buffer_table *table_of(const struct request *request) {
    return &request->connection->lane->workspace.buffers;
}

void request_finish_create(struct request *request) {
    if (!request->succeeded || !buffer_table_add(table_of(request), request->buffer, &request->error)) {
        request_fail(request);
        return;
    }
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 2);
    put_uint(writer, "buffer", request->buffer->id);
    put_uint(writer, "size", request->buffer->size);
    request_succeed(request);
}

static void allocate(uv_work_t *work) {
    struct request *request = work->data;
    request->succeeded =
        buffer_allocate_within(&request->daemon->resources.store, &request->connection->tenant->device_memory,
                               request->kind, request->size, &request->buffer, &request->error);
}

static void attach(uv_work_t *work) {
    buffer_attach(((struct request *)work->data)->buffer);
}

static void after_allocate(uv_work_t *work, int status) {
    (void)status;
    request_finish_create(work->data);
}

static bool read_kind(const char *name, enum buffer_kind *kind, struct error *error) {
    static const char *const NAMES[] = {
        [BUFFER_SHARED] = "shared", [BUFFER_DEVICE] = "device", [BUFFER_WEIGHTS] = "weights"};
    for (*kind = BUFFER_SHARED; *kind <= BUFFER_WEIGHTS; (*kind)++)
        if (strcmp(name, NAMES[*kind]) == 0)
            return true;
    return fail(error, KILN_UNSUPPORTED, "a buffer's kind is shared, device or weights, not '%s'", name);
}

bool request_check_room(struct request *request) {
    uint64_t limit = request->daemon->resources.config->buffers;
    return buffer_table_count(table_of(request)) < limit ||
           fail(&request->error, KILN_LIMIT_EXCEEDED,
                "the connection already has %" PRIu64 " buffers, its limit", limit);
}

bool start_create(struct request *request) {
    struct resources *resources = &request->daemon->resources;
    struct error *error = &request->error;
    wire_name kind;
    if (!message_read(&request->message.data, error, REQUIRED("kind", FIELD_NAME, kind),
                      REQUIRED("size", FIELD_UINT, &request->size)) ||
        !read_kind(kind, &request->kind, error) || !request_check_room(request))
        return false;
    if (request->kind == BUFFER_WEIGHTS)
        return create_weights(request);
    if (request->kind == BUFFER_DEVICE) {
        request_run_on_pool(request, allocate, after_allocate);
        return true;
    }
    if (request->memfd < 0)
        return fail(error, KILN_BAD_MESSAGE, "a shared buffer needs 'memfd'");
    request->succeeded = buffer_map(&resources->store, &request->connection->tenant->shared_memory,
                                    request->memfd, request->size, &request->buffer, error);
    if (request->succeeded && resources->store.attaches)
        request_run_on_pool(request, attach, after_allocate);
    else
        request_finish_create(request);
    return true;
}

bool request_find_buffer(struct request *request) {
    uint64_t id = 0;
    return message_read(&request->message.data, &request->error, REQUIRED("buffer", FIELD_UINT, &id)) &&
           buffer_table_find(table_of(request), id, &request->buffer, &request->error) &&
           (!request->buffer->released || buffer_table_unknown(id, &request->error));
}

bool start_release(struct request *request) {
    if (!request_find_buffer(request))
        return false;
    request->buffer->released = true;
    dispatcher_release(request->connection->lane, request->buffer, request->after,
                       request_resume_with(request, request_succeed_plainly));
    return true;
}

static bool copy(struct request *request, const void *from, void *to) {
    return request->writing
               ? buffer_write(request->buffer, request->offset, from, request->size, &request->error)
               : buffer_read(request->buffer, request->offset, to, request->size, &request->error);
}

static void transfer(uv_work_t *work) {
    struct request *request = work->data;
    void *piece = NULL;
    if (request->size == 0)
        request->succeeded = true;
    else if (request->memfd < 0)
        request->succeeded = copy(request, request->inline_in, request->inline_out);
    else
        request->succeeded =
            memfd_map(request->memfd, request->size, &piece, &request->error) && copy(request, piece, piece);
    memfd_unmap(piece, request->size);
}

static void after_transfer(uv_work_t *work, int status) {
    (void)status;
    struct request *request = work->data;
    if (!request->succeeded) {
        request_fail(request);
        return;
    }
    struct writer *writer = request_result(request);
    put_map(writer, NULL, request->inline_out != NULL);
    if (request->inline_out)
        put_bytes(writer, "data", request->inline_out, request->size);
    request_succeed(request);
}

static void after_jobs(void *context) {
    struct request *request = context;
    if (request->connection->lane->completed >= request->after) {
        request_run_on_pool(request, transfer, after_transfer);
        return;
    }
    error_set(&request->error, KILN_DISCONNECTED, "the connection ended before job %" PRIu64 " completed",
              request->after);
    request_fail(request);
}

static bool start_transfer(struct request *request) {
    struct lane *lane = request->connection->lane;
    if (request->writing && request->buffer->kind == BUFFER_WEIGHTS)
        return write_weights(request);
    if (lane->completed >= request->after)
        after_jobs(request);
    else
        dispatcher_await(lane, request->after, request_resume_with(request, after_jobs));
    return true;
}

bool request_read_range(struct request *request, uint64_t limit) {
    struct error *error = &request->error;
    if (!request_find_buffer(request) ||
        !message_read(&request->message.data, error, REQUIRED("offset", FIELD_UINT, &request->offset),
                      REQUIRED("size", FIELD_UINT, &request->size)))
        return false;
    const struct buffer *buffer = request->buffer;
    if (request->offset > buffer->size || request->size > buffer->size - request->offset)
        return fail(error, KILN_OUT_OF_BOUNDS,
                    "%" PRIu64 " bytes at offset %" PRIu64 " leave buffer %" PRIu64 ", which holds %" PRIu64,
                    request->size, request->offset, buffer->id, buffer->size);
    if (request->size > limit)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "one request moves at most %" PRIu64 " bytes %s a memfd, not %" PRIu64, limit,
                    request->memfd < 0 ? "without" : "through", request->size);
    return true;
}

static bool read_range(struct request *request) {
    return request_read_range(request, request->memfd < 0 ? LIMIT_INLINE_BYTES : LIMIT_PIECE_BYTES);
}

/* Weights are filled once, from start to end, and no job can name them before that. */
bool request_check_writable(struct request *request) {
    const struct buffer *buffer = request->buffer;
    struct error *error = &request->error;
    uint64_t offset = request->offset;
    if (buffer->kind == BUFFER_WEIGHTS && buffer->binding->failed)
        return fail(error, KILN_BAD_HANDLE, "the upload of weights %" PRIu64 " has failed; release them",
                    buffer->id);
    if (buffer->kind != BUFFER_WEIGHTS || (buffer->unwritten && offset == buffer->size - buffer->unwritten))
        return true;
    return fail(error, KILN_READ_ONLY,
                "buffer %" PRIu64 " holds weights, which are written once and in order: %" PRIu64
                " of %" PRIu64 " bytes are done, and this write is at offset %" PRIu64,
                buffer->id, buffer->size - buffer->unwritten, buffer->size, offset);
}

bool start_write(struct request *request) {
    struct error *error = &request->error;
    const msgpack_object *data = NULL;
    request->writing = true;
    if (!read_range(request) || !request_check_writable(request))
        return false;
    if (request->memfd >= 0)
        return start_transfer(request);
    if (!message_read(&request->message.data, error, REQUIRED("data", FIELD_BYTES, &data)))
        return false;
    if (data->via.bin.size != request->size)
        return fail(error, KILN_BAD_MESSAGE, "'data' holds %u bytes, but 'size' is %" PRIu64,
                    data->via.bin.size, request->size);
    request->inline_in = data->via.bin.ptr;
    return start_transfer(request);
}

bool start_read(struct request *request) {
    if (!read_range(request) || !buffer_check_written(request->buffer, &request->error))
        return false;
    if (request->memfd >= 0)
        return start_transfer(request);
    request->inline_out = malloc(request->size + 1);
    return request->inline_out ? start_transfer(request)
                               : fail(&request->error, KILN_OUT_OF_MEMORY, "no host memory for a reply");
}
