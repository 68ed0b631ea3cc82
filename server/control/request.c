#include "server/control/request.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/transport.h"
#include "server/control/connection.h"
#include "server/daemon.h"

static const struct {
    const char *name;
    bool (*start)(struct request *request);
    bool is_public;
} ROUTES[] = {
    {"query", start_query, true},
    {"infer", start_infer, true},
    {"create", start_create, false},
    {"release", start_release, false},
    {"write", start_write, false},
    {"read", start_read, false},
    {"load_program", start_load_program, false},
    {"describe_program", start_describe_program, false},
    {"release_program", start_release_program, false},
    {"upload", start_upload, false},
    {"publish", start_publish, false},
    {"attach", start_attach, false},
    {"explain", start_explain, true},
    {"reload", start_reload, false},
    {"evict", start_evict, false},
    {"evict_weights", start_evict_weights, false},
    {"trace", start_trace, false},
};

/* The client may act on the reply at once, so what the request held goes first. */
static void reply(struct request *request) {
    buffer_drop(request->buffer);
    loaded_drop(request->program);
    free(request->inline_out);
    close_fd(&request->memfd);
    message_close(&request->message);
    if (request->connection)
        atomic_store_explicit(&request->connection->lane->replied, true, memory_order_release);
    /* NNG 1.5 can leak a reply that meets its pipe's closing. */
    if (request->connection && request->connection->hung_up)
        endpoint_ignore(request->exchange);
    else
        endpoint_reply(request->exchange, request->writer.data, request->writer.size);
    if (request->connection)
        connection_drop(request->connection);
}

struct writer *request_result(struct request *request) {
    put_success(&request->writer);
    return &request->writer;
}

void request_succeed(struct request *request) {
    if (writer_finish(&request->writer, &request->error))
        reply(request);
    else
        request_fail(request);
}

void request_fail(struct request *request) {
    if (request->error.status == KILN_DEVICE_ERROR)
        dispatcher_check_device(request->daemon->dispatcher);
    stats_count_status(request->daemon->request_errors, request->error.status);
    put_failure(&request->writer, &request->error);
    reply(request);
}

void request_run_on_pool(struct request *request, uv_work_cb work, uv_after_work_cb after) {
    request->work.data = request;
    uv_queue_work(&request->daemon->loop, &request->work, work, after);
}

struct letter *request_resume_with(struct request *request, void (*step)(void *request)) {
    request->resume = (struct letter){.deliver = step, .context = request};
    return &request->resume;
}

void request_succeed_plainly(void *request) {
    put_map(request_result(request), NULL, 0);
    request_succeed(request);
}

bool request_check_administrator(struct request *request, const char *deed) {
    const struct connection *connection = request->connection;
    if (connection && user_is_administrator(connection->peer.uid))
        return true;
    return fail(&request->error, KILN_PERMISSION_DENIED,
                "only a connection of root or of user %u, who runs the daemon, may %s", geteuid(), deed);
}

static bool route(struct request *request, const void *data, size_t size) {
    struct error *error = &request->error;
    wire_name name;
    uint64_t label = 0;
    if (size > LIMIT_REQUEST_BYTES)
        return fail(error, KILN_LIMIT_EXCEEDED, "the request takes %zu bytes; the limit is %d", size,
                    LIMIT_REQUEST_BYTES);
    if (!message_open(&request->message, data, size, error) ||
        !message_read(&request->message.data, error, REQUIRED("request", FIELD_NAME, name),
                      OPTIONAL("after", FIELD_UINT, &request->after), OPTIONAL("memfd", FIELD_UINT, &label)))
        return false;
    if (label && request->connection &&
        !connection_take_memfd(request->connection, label, &request->memfd, error))
        return false;
    for (size_t i = 0; i < sizeof ROUTES / sizeof *ROUTES; i++) {
        if (strcmp(name, ROUTES[i].name) != 0)
            continue;
        if (!request->connection && !ROUTES[i].is_public)
            return fail(error, KILN_PERMISSION_DENIED, "'%s' needs a connection, made through " TENANT_SOCKET,
                        name);
        return ROUTES[i].start(request);
    }
    return fail(error, KILN_UNSUPPORTED, "kilnd " KILN_VERSION " knows no request '%s'", name);
}

static void serve(struct request *request, const void *data, size_t size) {
    request->memfd = -1;
    writer_init(&request->writer, request->daemon->reply, sizeof request->daemon->reply);
    if (!route(request, data, size))
        request_fail(request);
}

void request_serve_public(void *daemon, struct exchange *exchange, const void *data, size_t size) {
    serve(&(struct request){.daemon = daemon, .exchange = exchange}, data, size);
}

void request_serve_private(void *context, struct exchange *exchange, const void *data, size_t size) {
    struct connection *connection = context;
    if (connection->closing) {
        endpoint_ignore(exchange); /* the client learns why when the endpoint closes */
        return;
    }
    connection_hold(connection);
    connection->request =
        (struct request){.daemon = connection->daemon, .connection = connection, .exchange = exchange};
    serve(&connection->request, data, size);
}
