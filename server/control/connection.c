#include "server/control/connection.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "protocol/transport.h"
#include "server/daemon.h"
#include "server/recovery/roster.h"

enum {
    GRACE_MS = 250,
    GRACE_CHECK_MS = 1,
    MOST_STALE_PACKETS = 64,
    SOCKET_NUMBERS = 1 << 28 /* seven hex digits keep a private name as short as control.sock */
};

static void release_parts(struct connection *connection) {
    if (connection->endpoint)
        endpoint_close(connection->endpoint);
    if (connection->lane) {
        roster_remove(connection->lane);
        lane_destroy(connection->lane);
    }
    close_fd(&connection->process.fd);
}

void connection_hold(struct connection *connection) {
    connection->holds++;
}

void connection_drop(struct connection *connection) {
    struct daemon *daemon = connection->daemon;
    if (--connection->holds > 0)
        return;
    release_parts(connection);
    close_fd(&connection->socket.fd);
    LIST_REMOVE(connection, link);
    connection->tenant->connections--;
    free(connection);
    daemon->connection_count--;
    daemon_connection_gone(daemon);
}

static void on_detached(void *connection) {
    connection_drop(connection);
}

static void on_handle_closed(uv_handle_t *handle) {
    connection_drop(handle->data);
}

static void unwatch(struct watch *watch) {
    if (watch->poll.data)
        uv_close((uv_handle_t *)&watch->poll, on_handle_closed);
}

static void check_grace(uv_timer_t *grace) {
    const struct connection *connection = grace->data;
    if (endpoint_peer_left(connection->endpoint) || uv_now(grace->loop) >= connection->grace_end_ms)
        uv_close((uv_handle_t *)grace, on_handle_closed);
}

/* Closing an NNG 1.5 socket races with its pipe. A handshake that ends just then leaks the pipe, and a
 * receive that starts just then never ends, which hangs nng_close and all later ones. So the endpoint stays
 * until its peer has left, or has had time to go quiet. */
static void let_endpoint_settle(struct connection *connection) {
    uv_loop_t *loop = &connection->daemon->loop;
    connection_hold(connection);
    uv_update_time(loop);
    uv_timer_init(loop, &connection->grace);
    connection->grace.data = connection;
    connection->grace_end_ms = uv_now(loop) + GRACE_MS;
    uv_timer_start(&connection->grace, check_grace, GRACE_CHECK_MS, GRACE_CHECK_MS);
}

void connection_close(struct connection *connection, const struct error *reason) {
    if (connection->closing)
        return;
    connection->closing = true;
    connection->hung_up = !reason;
    tracer_drop(&connection->daemon->resources.tracer, connection);
    if (reason)
        lane_say_farewell(connection->lane, reason);
    if (!endpoint_peer_left(connection->endpoint))
        let_endpoint_settle(connection);
    unwatch(&connection->socket);
    unwatch(&connection->process);
    connection->detached = (struct letter){.deliver = on_detached, .context = connection};
    dispatcher_detach(connection->lane, &connection->detached);
}

static void on_hangup(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    connection_close(poll->data, NULL);
}

static bool start_watch(struct connection *connection, struct watch *watch, int events) {
    if (watch->fd < 0 || uv_poll_init(&connection->daemon->loop, &watch->poll, watch->fd) != 0)
        return false;
    watch->poll.data = connection;
    connection_hold(connection);
    return uv_poll_start(&watch->poll, events, on_hangup) == 0;
}

static bool send_welcome(const struct connection *connection, const char *endpoint, struct packet *packet,
                         struct error *error) {
    char reply[LIMIT_PACKET_BYTES];
    struct writer writer;
    writer_init(&writer, reply, sizeof reply);
    put_success(&writer);
    put_map(&writer, NULL, 4);
    put_uint(&writer, "protocol", PROTOCOL_VERSION);
    put_text(&writer, "version", KILN_VERSION);
    put_text(&writer, "endpoint", endpoint);
    put_uint(&writer, "spin_us", connection->daemon->resources.config->spin_us);
    return packet_send(connection->socket.fd,
                       &(struct packet){reply, writer.size, {packet->fds[0], packet->fds[1]}}, error);
}

static bool set_up(struct connection *connection, struct error *error) {
    struct daemon *daemon = connection->daemon;
    char name[sizeof CONTROL_SOCKET];
    struct packet handover = {.fds = {-1, -1}};
    snprintf(name, sizeof name, PRIVATE_SOCKET_PREFIX "%07x",
             (unsigned)(++daemon->connections_made % SOCKET_NUMBERS));
    const struct endpoint_options options = {
        &daemon->dir, name, &connection->peer, &daemon->mailbox, request_serve_private, connection};
    if (lane_create(&daemon->resources, connection->socket.fd, &connection->lane, handover.fds, error))
        roster_add(connection->lane);
    bool welcomed = connection->lane && endpoint_open(&options, &connection->endpoint, error) &&
                    send_welcome(connection, name, &handover, error);
    packet_close_fds(&handover);
    return welcomed;
}

static void read_process_name(struct connection *connection) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/comm", connection->peer.pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, connection->process_name, sizeof connection->process_name);
    if (size > 0)
        connection->process_name[size - 1] = '\0'; /* in place of the newline */
    close_fd(&fd);
}

void connection_trace(const struct connection *connection) {
    struct trace_event event = {.kind = TRACE_CONNECTION,
                                .connection = connection->lane->id,
                                .number = (uint64_t)connection->peer.pid,
                                .name = connection->tenant->name};
    memcpy(event.process, connection->process_name, sizeof event.process);
    tracer_record(&connection->daemon->resources.tracer, &event);
}

bool connection_open(struct daemon *daemon, const struct claim *claim, struct error *error) {
    struct tenant *tenant;
    enum service_class service_class;
    if (!tenants_find(&daemon->tenants, daemon->resources.config, claim, &tenant, error) ||
        !tenant_admits(tenant, claim, &service_class, error))
        return false;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a connection");
    *connection = (struct connection){.daemon = daemon,
                                      .peer = claim->peer,
                                      .tenant = tenant,
                                      .socket.fd = claim->fd,
                                      .process.fd = (int)syscall(SYS_pidfd_open, claim->peer.pid, 0),
                                      .holds = 1};
    if (!set_up(connection, error)) {
        error_prefix(error, "the daemon cannot set up a connection");
        release_parts(connection);
        free(connection);
        return false;
    }
    LIST_INSERT_HEAD(&daemon->connections, connection, link);
    daemon->connection_count++;
    tenant->connections++;
    tenant->last_uid = claim->peer.uid;
    connection->lane->id = daemon->connections_made;
    connection->lane->tenant = tenant;
    connection->lane->service_class = service_class;
    connection->lane->workspace.quota = &tenant->device_memory;
    read_process_name(connection);
    connection_trace(connection);
    dispatcher_attach(daemon->dispatcher, connection->lane);
    start_watch(connection, &connection->process, UV_READABLE);
    if (!start_watch(connection, &connection->socket, UV_DISCONNECT))
        connection_close(connection,
                         &(struct error){KILN_SYSTEM_ERROR, "the daemon cannot watch the connection"});
    return true;
}

static bool has_label(const struct packet *packet, uint64_t wanted) {
    msgpack_unpacked message;
    struct error ignored;
    uint64_t label = 0;
    if (!message_open(&message, packet->data, packet->size, &ignored))
        return false;
    bool read = message_read(&message.data, &ignored, REQUIRED("memfd", FIELD_UINT, &label));
    message_close(&message);
    return read && label == wanted;
}

bool connection_take_memfd(struct connection *connection, uint64_t label, int *fd, struct error *error) {
    char data[LIMIT_PACKET_BYTES];
    for (int i = 0; i <= MOST_STALE_PACKETS && *fd < 0; i++) {
        struct packet packet = {.data = data, .size = sizeof data};
        if (!packet_receive(connection->socket.fd, &packet, error)) {
            if (error->status != KILN_TIMEOUT)
                return false;
            break;
        }
        if (has_label(&packet, label)) {
            *fd = packet.fds[0];
            packet.fds[0] = -1;
        }
        packet_close_fds(&packet);
    }
    return *fd >= 0 ||
           fail(error, KILN_BAD_HANDLE, "no memfd labelled %" PRIu64 " was sent on " TENANT_SOCKET, label);
}
