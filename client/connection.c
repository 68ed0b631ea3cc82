#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "client/client.h"
#include "protocol/clock.h"
#include "protocol/transport.h"

enum {
    DEFAULT_TIMEOUT_MS = 5000,
    RETRY_MS = 10,
    LONGEST_SPIN_US = 1000000
};

/* Rises in each forked child, so that telling a child from its parent takes no system call. */
static unsigned fork_count;

static void count_fork(void) {
    fork_count++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

bool client_owned(const kiln_client *client) {
    return client->fork_count == fork_count || fail(last_error(), KILN_INVALID_ARGUMENT,
                                                    "this connection was made before a fork and belongs to "
                                                    "the parent: connect again in the child");
}

bool client_usable(const kiln_client *client) {
    if (!client_owned(client))
        return false;
    if (client->end.status != KILN_OK)
        *last_error() = client->end;
    return client->end.status == KILN_OK;
}

bool client_lost(kiln_client *client) {
    if (client->end.status == KILN_OK) {
        kiln_status farewell = (kiln_status)atomic_load(&client->segment->farewell_status);
        if (farewell != KILN_OK)
            error_set(&client->end, farewell, "%.*s", ERROR_MESSAGE_SIZE - 1, client->segment->farewell);
        else
            error_set(&client->end, KILN_DISCONNECTED, "the connection to the kiln daemon was lost");
    }
    *last_error() = client->end;
    return false;
}

static bool dial(kiln_client *client, const char *dir, int64_t deadline, struct error *error) {
    return socket_connect(dir, TENANT_SOCKET, SOCK_SEQPACKET, deadline, &client->tenant_fd, error);
}

/* Connects to tenant.sock. `user_dir` is PATH_MAX bytes of storage for *dir. */
static bool find_daemon(kiln_client *client, const char **dir, char *user_dir, int64_t deadline) {
    const char *named = secure_getenv("KILN_SOCKET"), *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (!*dir && named && *named)
        *dir = named;
    if (!*dir && runtime && *runtime) {
        struct error ignored;
        snprintf(user_dir, PATH_MAX, "%s/kiln", runtime);
        if (dial(client, user_dir, deadline, &ignored)) {
            *dir = user_dir;
            return true;
        }
    }
    *dir = *dir ? *dir : SYSTEM_SOCKET_DIR;
    return dial(client, *dir, deadline, last_error());
}

/* Empty if neither gives one. */
static const char *option_or_variable(const char *option, const char *variable) {
    const char *value = option ? option : secure_getenv(variable);
    return value ? value : "";
}

static bool send_greeting(kiln_client *client, const kiln_connect_options *options, struct error *error) {
    struct writer writer;
    writer_init(&writer, client->message, LIMIT_PACKET_BYTES);
    put_map(&writer, NULL, 4);
    put_uint(&writer, "min_protocol", PROTOCOL_VERSION);
    put_uint(&writer, "max_protocol", PROTOCOL_VERSION);
    put_text(&writer, "tenant", option_or_variable(options->tenant, "KILN_TENANT"));
    put_text(&writer, "class", option_or_variable(options->service_class, "KILN_CLASS"));
    if (!writer_finish(&writer, error))
        return fail(error, KILN_LIMIT_EXCEEDED, "the name of a tenant or class has at most %d bytes",
                    LIMIT_NAME_BYTES);
    return packet_send(client->tenant_fd, &(struct packet){writer.data, writer.size, {-1, -1}}, error);
}

static bool read_welcome(kiln_client *client, const struct packet *packet, wire_name endpoint,
                         struct error *error) {
    msgpack_unpacked reply;
    const msgpack_object *result = NULL;
    uint64_t spin_us = 0;
    if (!message_open(&reply, packet->data, packet->size, error))
        return false;
    bool welcome = message_read_reply(&reply.data, &result, error) &&
                   message_read(result, error, REQUIRED("endpoint", FIELD_NAME, endpoint),
                                OPTIONAL("spin_us", FIELD_UINT, &spin_us));
    message_close(&reply);
    client->spin_ns = (int64_t)(spin_us < LONGEST_SPIN_US ? spin_us : LONGEST_SPIN_US) * NS_PER_US;
    return welcome;
}

static bool attach(kiln_client *client, struct packet *packet, struct error *error) {
    void *segment;
    if (packet->fds[1] < 0)
        return fail(error, KILN_BAD_MESSAGE, "the daemon's greeting lacks its descriptors");
    if (!memfd_map(packet->fds[0], sizeof *client->segment, &segment, error))
        return false;
    client->segment = segment;
    rings_attach(client->segment, &client->submissions, &client->completions);
    /* In another time namespace, the daemon's clock shows a time at which this greeting did not happen. */
    int64_t ahead = client->segment->opened_ns - clock_ns();
    client->clock_offset = ahead > 0 || -ahead > client->timeout_ms * NS_PER_MS ? ahead : 0;
    client->bell_fd = packet->fds[1];
    packet->fds[1] = -1;
    return true;
}

static bool open_connection(kiln_client *client, const kiln_connect_options *options) {
    struct error *error = last_error();
    const char *dir = options->socket_dir;
    int64_t deadline = deadline_after(client->timeout_ms);
    char user_dir[PATH_MAX];
    wire_name endpoint;
    struct packet packet = {client->message, LIMIT_PACKET_BYTES, {-1, -1}};
    if (!find_daemon(client, &dir, user_dir, deadline))
        return false;
    bool opened =
        send_greeting(client, options, error) && socket_wait(client->tenant_fd, POLLIN, deadline, error) &&
        packet_receive(client->tenant_fd, &packet, error) && read_welcome(client, &packet, endpoint, error) &&
        attach(client, &packet, error) && requester_open(&client->control, dir, endpoint, deadline, error);
    packet_close_fds(&packet);
    if (!opened)
        error_prefix(error, "cannot connect to %s", dir);
    return opened;
}

static bool try_connect(const kiln_connect_options *options, kiln_client **out) {
    kiln_client *client = calloc(1, sizeof *client);
    if (!client)
        return fail(last_error(), KILN_OUT_OF_MEMORY, "no memory for a connection");
    client->fork_count = fork_count;
    client->timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    client->tenant_fd = client->bell_fd = client->control.fd = -1;
    if (!open_connection(client, options)) {
        kiln_disconnect(client);
        return false;
    }
    *out = client;
    return true;
}

static bool may_pass(kiln_status status) {
    return status == KILN_NO_DAEMON || status == KILN_DISCONNECTED || status == KILN_SHUTTING_DOWN ||
           status == KILN_DEVICE_ERROR || status == KILN_TIMEOUT;
}

static bool connect_client(const kiln_connect_options *wanted, kiln_client **client) {
    kiln_connect_options options = {0};
    size_t tenantless = offsetof(kiln_connect_options, tenant),
           waitless = offsetof(kiln_connect_options, wait_ms);
    if (!read_struct(wanted, &options, wanted->struct_size == tenantless ? tenantless : waitless,
                     sizeof options, "kiln_connect_options"))
        return false;
    int64_t deadline = deadline_after(options.wait_ms > UINT32_MAX ? -1 : (int64_t)options.wait_ms);
    while (!try_connect(&options, client)) {
        if (!may_pass(last_error()->status) || clock_ns() >= deadline)
            return false;
        poll(NULL, 0, RETRY_MS);
    }
    return true;
}

kiln_status kiln_connect(const kiln_connect_options *options, kiln_client **client) {
    const kiln_connect_options defaults = {.struct_size = sizeof defaults};
    if (client)
        *client = NULL;
    return status_of(given(client) && connect_client(options ? options : &defaults, client));
}

void kiln_disconnect(kiln_client *client) {
    if (!client)
        return;
    /* Closing is not enough while a forked child holds the socket too. */
    if (client->fork_count == fork_count && client->tenant_fd >= 0)
        shutdown(client->tenant_fd, SHUT_RDWR);
    for (kiln_buffer *buffer = LIST_FIRST(&client->buffers), *next; buffer; buffer = next) {
        next = LIST_NEXT(buffer, link);
        buffer_forget(buffer);
    }
    for (kiln_program *program = LIST_FIRST(&client->programs), *next; program; program = next) {
        next = LIST_NEXT(program, link);
        program_forget(program);
    }
    close_fd(&client->tenant_fd);
    close_fd(&client->bell_fd);
    close_fd(&client->control.fd);
    memfd_unmap(client->segment, sizeof *client->segment);
    free(client);
}
