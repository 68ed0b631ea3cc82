/* An administrator's requests to end connections and to drop cached weights. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/control/connection.h"
#include "server/daemon.h"
#include "server/log.h"
#include "server/weights/eviction.h"

#define ABSENT UINT64_MAX

enum {
    MOST_LISTED = 256,
    CHECK_MS = 2,
    PATIENCE_MS = 10000 /* a merged pass, a slow file or a vendor's call can hold a connection for longer */
};

/* One of the first three is given. */
struct target {
    wire_name tenant;
    uint64_t id, pid;
    uint64_t last_id; /* those that connect later are left alone */
    const struct connection *asker;
};

struct evicted {
    uint64_t id;
    pid_t pid;
    const struct tenant *tenant;
    char process[4 * PROCESS_NAME_SIZE];
};

struct eviction {
    struct request *request;
    struct target target;
    uv_timer_t timer;
    uint64_t end_ms;
    size_t count;
    struct evicted listed[MOST_LISTED];
};

static bool is_target(const struct connection *connection, const struct target *target) {
    return connection != target->asker && connection->lane->id <= target->last_id &&
           (connection->lane->id == target->id || (uint64_t)connection->peer.pid == target->pid ||
            strcmp(connection->tenant->name, target->tenant) == 0);
}

static size_t count_targets(const struct daemon *daemon, const struct target *target) {
    size_t count = 0;
    for (const struct connection *each = LIST_FIRST(&daemon->connections); each; each = LIST_NEXT(each, link))
        count += is_target(each, target);
    return count;
}

static bool fail_not_found(const struct target *target, struct error *error) {
    bool by_pid = target->pid != ABSENT;
    if (*target->tenant)
        return fail(error, KILN_NOT_FOUND, "no other connection belongs to a tenant '%s'", target->tenant);
    return fail(error, KILN_NOT_FOUND, "no other connection has the %s %" PRIu64, by_pid ? "pid" : "id",
                by_pid ? target->pid : target->id);
}

static bool read_target(struct request *request, struct target *target) {
    struct error *error = &request->error;
    *target = (struct target){"", ABSENT, ABSENT, request->daemon->connections_made, request->connection};
    if (!message_read(&request->message.data, error, OPTIONAL("tenant", FIELD_NAME, target->tenant),
                      OPTIONAL("connection", FIELD_UINT, &target->id),
                      OPTIONAL("pid", FIELD_UINT, &target->pid)))
        return false;
    if ((*target->tenant != '\0') + (target->id != ABSENT) + (target->pid != ABSENT) != 1)
        return fail(error, KILN_BAD_MESSAGE, "evict takes exactly one of tenant, connection and pid");
    if (target->pid == 0)
        return fail(error, KILN_BAD_MESSAGE,
                    "pid 0 stands for every process that the daemon cannot see: name a connection");
    return count_targets(request->daemon, target) > 0 || fail_not_found(target, error);
}

static void put_evicted(struct writer *writer, const struct eviction *eviction, size_t lingering) {
    size_t listed = eviction->count < MOST_LISTED ? eviction->count : MOST_LISTED;
    put_map(writer, NULL, 3);
    put_uint(writer, "connections", eviction->count);
    put_uint(writer, "lingering", lingering);
    put_array(writer, "evicted", listed);
    for (size_t i = 0; i < listed; i++) {
        put_map(writer, NULL, 4);
        put_uint(writer, "id", eviction->listed[i].id);
        put_text(writer, "tenant", eviction->listed[i].tenant->name);
        put_int(writer, "pid", eviction->listed[i].pid);
        put_text(writer, "process", eviction->listed[i].process);
    }
}

static void free_eviction(uv_handle_t *timer) {
    free(timer->data);
}

static void answer_when_gone(uv_timer_t *timer) {
    struct eviction *eviction = timer->data;
    struct request *request = eviction->request;
    size_t lingering = count_targets(request->daemon, &eviction->target);
    if (lingering > 0 && uv_now(timer->loop) < eviction->end_ms)
        return;
    uv_close((uv_handle_t *)timer, free_eviction);
    put_evicted(request_result(request), eviction, lingering);
    request_succeed(request);
}

static void end_connection(struct eviction *eviction, struct connection *connection) {
    const struct connection *asker = eviction->target.asker;
    struct evicted evicted = {connection->lane->id, connection->peer.pid, connection->tenant, ""};
    struct error reason;
    text_escape(evicted.process, sizeof evicted.process, connection->process_name);
    if (eviction->count++ < MOST_LISTED)
        eviction->listed[eviction->count - 1] = evicted;
    error_set(&reason, KILN_EVICTED, "connection %" PRIu64 " of tenant %s was evicted by uid %u (%s, pid %d)",
              evicted.id, evicted.tenant->name, asker->peer.uid, asker->process_name, asker->peer.pid);
    log_line("pid %d: %s", evicted.pid, reason.message);
    connection_close(connection, &reason);
}

bool start_evict(struct request *request) {
    struct daemon *daemon = request->daemon;
    struct target target;
    if (!request_check_administrator(request, "evict") || !read_target(request, &target))
        return false;
    struct eviction *eviction = malloc(sizeof *eviction);
    if (!eviction)
        return fail(&request->error, KILN_OUT_OF_MEMORY, "no host memory for an eviction");
    *eviction = (struct eviction){request, target, .end_ms = uv_now(&daemon->loop) + PATIENCE_MS};
    for (struct connection *each = LIST_FIRST(&daemon->connections); each; each = LIST_NEXT(each, link))
        if (is_target(each, &target))
            end_connection(eviction, each);
    uv_timer_init(&daemon->loop, &eviction->timer);
    eviction->timer.data = eviction;
    uv_timer_start(&eviction->timer, answer_when_gone, CHECK_MS, CHECK_MS);
    return true;
}

static bool read_choice(struct request *request, struct weights_choice *choice,
                        char name[LIMIT_TEXT_BYTES + 1]) {
    struct error *error = &request->error;
    const msgpack_object *text = NULL;
    uint64_t id = ABSENT, all = 0;
    if (!message_read(&request->message.data, error, OPTIONAL("id", FIELD_UINT, &id),
                      OPTIONAL("name", FIELD_TEXT, &text), OPTIONAL("all", FIELD_UINT, &all)))
        return false;
    if ((id != ABSENT) + (text != NULL) + (all != 0) != 1)
        return fail(error, KILN_BAD_MESSAGE, "evict_weights takes exactly one of id, name and all");
    *choice = (struct weights_choice){.all = all != 0, .name = text ? name : NULL, .id = id};
    return !text || message_copy_text(text, "the name", name, LIMIT_TEXT_BYTES + 1, error);
}

bool start_evict_weights(struct request *request) {
    char name[LIMIT_TEXT_BYTES + 1];
    struct weights_choice choice;
    struct weights_evicted evicted;
    if (!request_check_administrator(request, "evict weights") || !read_choice(request, &choice, name) ||
        !weights_evict(&request->daemon->catalog, &choice, &evicted, &request->error))
        return false;
    log_line("uid %u evicted cached weights: %" PRIu64 " copies, %" PRIu64 " bytes",
             request->connection->peer.uid, evicted.copies, evicted.bytes);
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 3);
    put_uint(writer, "copies", evicted.copies);
    put_uint(writer, "bytes", evicted.bytes);
    put_uint(writer, "kept", evicted.kept);
    request_succeed(request);
    return true;
}
