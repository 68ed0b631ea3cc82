#include "server/control/acceptor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol/transport.h"
#include "server/control/connection.h"
#include "server/daemon.h"
#include "server/recovery/roster.h"

enum {
    TICK_MS = 100
};

/* A client that has connected and not yet greeted. */
struct visitor {
    struct acceptor *acceptor;
    TAILQ_ENTRY(visitor) link;
    int fd;
    uint64_t arrived_ms;
    uv_poll_t poll;
};

static void free_visitor(uv_handle_t *poll) {
    free(poll->data);
}

/* Returns its socket. */
static int dismiss(struct visitor *visitor) {
    TAILQ_REMOVE(&visitor->acceptor->visitors, visitor, link);
    visitor->acceptor->visitor_count--;
    uv_close((uv_handle_t *)&visitor->poll, free_visitor);
    return visitor->fd;
}

static void refuse(int fd, const struct error *reason) {
    char reply[LIMIT_PACKET_BYTES];
    struct writer writer;
    writer_init(&writer, reply, sizeof reply);
    put_failure(&writer, reason);
    packet_send(fd, &(struct packet){reply, writer.size, {-1, -1}}, &(struct error){0});
    close(fd);
}

static bool check_greeting(const struct packet *packet, struct claim *claim, struct error *error) {
    msgpack_unpacked greeting;
    uint64_t oldest = 0, newest = 0;
    if (!message_open(&greeting, packet->data, packet->size, error))
        return false;
    bool read = message_read(&greeting.data, error, REQUIRED("min_protocol", FIELD_UINT, &oldest),
                             REQUIRED("max_protocol", FIELD_UINT, &newest),
                             OPTIONAL("tenant", FIELD_NAME, claim->tenant),
                             OPTIONAL("class", FIELD_NAME, claim->service_class));
    message_close(&greeting);
    if (read && (oldest > PROTOCOL_VERSION || newest < PROTOCOL_VERSION))
        return fail(error, KILN_VERSION_MISMATCH,
                    "the client speaks protocol %" PRIu64 " to %" PRIu64 ", but kilnd " KILN_VERSION
                    " speaks %d",
                    oldest, newest, PROTOCOL_VERSION);
    return read;
}

static bool has_room(const struct daemon *daemon, struct error *error) {
    if (daemon->stage != STAGE_SERVING)
        return fail(error, daemon->farewell.status, "%s", daemon->farewell.message);
    if (daemon->connection_count >= daemon->connection_limit)
        return fail(error, KILN_LIMIT_EXCEEDED, "the daemon already has %" PRIu64 " connections, its limit",
                    daemon->connection_count);
    return true;
}

static void on_greeting(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct visitor *visitor = poll->data;
    struct daemon *daemon = visitor->acceptor->daemon;
    char data[LIMIT_PACKET_BYTES];
    struct packet packet = {.data = data, .size = sizeof data};
    struct error error;
    struct claim claim = {.fd = visitor->fd};
    bool received = packet_receive(visitor->fd, &packet, &error);
    if (!received && error.status == KILN_TIMEOUT && status == 0)
        return;
    packet_close_fds(&packet);
    int fd = dismiss(visitor);
    if (!received || !socket_dir_admits(&daemon->dir, fd, &claim.peer, &error) ||
        !check_greeting(&packet, &claim, &error) || !has_room(daemon, &error) ||
        !connection_open(daemon, &claim, &error)) {
        stats_count_status(daemon->greeting_errors, error.status);
        refuse(fd, &error);
    }
}

static void send_away_oldest(struct acceptor *acceptor) {
    refuse(dismiss(TAILQ_FIRST(&acceptor->visitors)),
           &(struct error){KILN_TIMEOUT, "no greeting came in time"});
}

static void receive_visitor(struct acceptor *acceptor, int fd) {
    uv_loop_t *loop = acceptor->poll.loop;
    if (acceptor->visitor_count == ACCEPTOR_MAX_VISITORS)
        send_away_oldest(acceptor);
    struct visitor *visitor = malloc(sizeof *visitor);
    if (!visitor || uv_poll_init(loop, &visitor->poll, fd) != 0) {
        free(visitor);
        refuse(fd, &(struct error){KILN_OUT_OF_MEMORY, "no host memory for a connection"});
        return;
    }
    visitor->acceptor = acceptor;
    visitor->fd = fd;
    visitor->arrived_ms = uv_now(loop);
    visitor->poll.data = visitor;
    TAILQ_INSERT_TAIL(&acceptor->visitors, visitor, link);
    acceptor->visitor_count++;
    uv_poll_start(&visitor->poll, UV_READABLE, on_greeting);
}

static void on_knock(uv_poll_t *poll, int status, int events);

static void on_tick(uv_timer_t *tick) {
    struct acceptor *acceptor = tick->data;
    while (acceptor->visitor_count &&
           uv_now(tick->loop) - TAILQ_FIRST(&acceptor->visitors)->arrived_ms >= LIMIT_GREETING_MS)
        send_away_oldest(acceptor);
    uv_poll_start(&acceptor->poll, UV_READABLE, on_knock);
    if (acceptor->visitor_count == 0)
        uv_timer_stop(tick);
}

static void keep_spare(struct acceptor *acceptor) {
    if (acceptor->spare_fd < 0)
        acceptor->spare_fd = open("/", O_PATH | O_CLOEXEC);
}

static int accept_client(struct acceptor *acceptor) {
    keep_spare(acceptor);
    int fd = accept4(acceptor->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0 || (errno != EMFILE && errno != ENFILE))
        return fd;
    close_fd(&acceptor->spare_fd);
    return accept4(acceptor->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static void on_knock(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    struct acceptor *acceptor = poll->data;
    roster_halt_if_dismissed(); /* the next image takes this client */
    int fd = accept_client(acceptor);
    if (fd >= 0)
        receive_visitor(acceptor, fd);
    else if (errno != EAGAIN && errno != ECONNABORTED)
        uv_poll_stop(poll); /* out of descriptors: rest until the tick, rather than spin */
    if (!uv_is_active((uv_handle_t *)&acceptor->tick))
        uv_timer_start(&acceptor->tick, on_tick, TICK_MS, TICK_MS);
}

static bool listen_for_tenants(struct acceptor *acceptor, const struct socket_dir *dir, struct error *error) {
    struct sockaddr_un address;
    if (!socket_address(dir->path, TENANT_SOCKET, &address, error))
        return false;
    acceptor->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (acceptor->fd < 0 || bind(acceptor->fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(acceptor->fd, SOMAXCONN) != 0)
        return fail_errno(error, address.sun_path);
    return socket_dir_publish(dir, TENANT_SOCKET, error);
}

bool acceptor_open(struct acceptor *acceptor, struct daemon *daemon, int listener_fd, struct error *error) {
    *acceptor = (struct acceptor){.daemon = daemon, .fd = listener_fd, .spare_fd = -1};
    TAILQ_INIT(&acceptor->visitors);
    if ((listener_fd < 0 && !listen_for_tenants(acceptor, &daemon->dir, error)) ||
        (uv_poll_init(&daemon->loop, &acceptor->poll, acceptor->fd) != 0 &&
         !fail(error, KILN_SYSTEM_ERROR, "cannot watch " TENANT_SOCKET))) {
        close_fd(&acceptor->fd);
        return false;
    }
    keep_spare(acceptor);
    uv_timer_init(&daemon->loop, &acceptor->tick);
    acceptor->poll.data = acceptor->tick.data = acceptor;
    uv_poll_start(&acceptor->poll, UV_READABLE, on_knock);
    return true;
}

void acceptor_close(struct acceptor *acceptor) {
    while (acceptor->visitor_count)
        refuse(dismiss(TAILQ_FIRST(&acceptor->visitors)), &acceptor->daemon->farewell);
    uv_close((uv_handle_t *)&acceptor->poll, NULL);
    uv_close((uv_handle_t *)&acceptor->tick, NULL);
    close_fd(&acceptor->fd);
    close_fd(&acceptor->spare_fd);
}
