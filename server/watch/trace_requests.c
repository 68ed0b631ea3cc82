/* The `trace` request: starts a trace, and hands it out page by page. */
#include <string.h>

#include "server/control/connection.h"
#include "server/daemon.h"

enum {
    PAGE_EVENTS = 800 /* of at most 19 values and 300 bytes each */
};

static void put_connection(struct writer *writer, const struct trace_event *event) {
    char process[4 * PROCESS_NAME_SIZE];
    text_escape(process, sizeof process, event->process);
    put_text(writer, "tenant", event->name);
    put_uint(writer, "pid", event->number);
    put_text(writer, "process", process);
}

static void put_head(struct writer *writer, const char *kind, const struct trace_event *event, size_t more) {
    put_map(writer, NULL, 2 + more);
    put_text(writer, "kind", kind);
    put_uint(writer, "connection", event->connection);
}

static void put_event(struct writer *writer, const struct trace_event *event, int64_t start) {
    switch (event->kind) {
    case TRACE_CONNECTION:
        put_head(writer, "connection", event, 3);
        put_connection(writer, event);
        return;
    case TRACE_MEMBER:
        put_head(writer, "member", event, 2);
        put_uint(writer, "job", event->number);
        put_uint(writer, "pass", event->pass);
        return;
    case TRACE_JOB:
        put_head(writer, "job", event, 7);
        put_uint(writer, "job", event->number);
        put_text(writer, "op", event->name);
        put_text(writer, "status", status_name(event->status));
        put_uint(writer, "pass", event->pass);
        put_int(writer, "admitted_ns", event->admitted - start);
        put_int(writer, "began_ns", event->began - start);
        break;
    case TRACE_TURN:
        put_head(writer, "turn", event, 3);
        put_uint(writer, "pass", event->pass);
        put_int(writer, "began_ns", event->began - start);
        break;
    case TRACE_YIELD:
        put_head(writer, "yield", event, 1);
        break;
    case TRACE_RELOAD:
        put_head(writer, "reload", event, 2);
        put_text(writer, "status", status_name(event->status));
        break;
    }
    put_int(writer, "ended_ns", event->ended - start);
}

static bool begin(struct request *request) {
    struct daemon *daemon = request->daemon;
    if (!tracer_start(&daemon->resources.tracer, request->connection, TRACE_EVENTS, &request->error))
        return false;
    for (struct connection *each = LIST_FIRST(&daemon->connections); each; each = LIST_NEXT(each, link))
        connection_trace(each);
    request_succeed_plainly(request);
    return true;
}

static bool read_page(struct request *request) {
    struct tracer *tracer = &request->daemon->resources.tracer;
    if (tracer->owner != request->connection)
        return fail(&request->error, KILN_NOT_FOUND, "this connection has no trace to read");
    tracer_stop(tracer);
    size_t left = tracer->count - tracer->read, count = left < PAGE_EVENTS ? left : PAGE_EVENTS;
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 3);
    put_uint(writer, "dropped", tracer->dropped);
    put_uint(writer, "remaining", left - count);
    put_array(writer, "events", count);
    for (size_t i = 0; i < count; i++)
        put_event(writer, &tracer->events[tracer->read++], tracer->began);
    if (count == left)
        tracer_drop(tracer, request->connection);
    request_succeed(request);
    return true;
}

bool start_trace(struct request *request) {
    wire_name action;
    if (!request_check_administrator(request, "trace every tenant's jobs") ||
        !message_read(&request->message.data, &request->error, REQUIRED("action", FIELD_NAME, action)))
        return false;
    if (strcmp(action, "start") == 0)
        return begin(request);
    if (strcmp(action, "read") == 0)
        return read_page(request);
    return fail(&request->error, KILN_UNSUPPORTED, "a trace has no action '%s'; ask for start or read",
                action);
}
