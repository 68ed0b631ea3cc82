#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/transport.h"

static kiln_status status_of_errno(int code) {
    switch (code) {
    case EAGAIN:
        return KILN_TIMEOUT;
    case EPIPE:
    case ECONNRESET:
        return KILN_DISCONNECTED;
    case EACCES:
    case EPERM:
        return KILN_PERMISSION_DENIED;
    case ENOMEM:
        return KILN_OUT_OF_MEMORY;
    case EMFILE:
    case ENFILE:
        return KILN_LIMIT_EXCEEDED;
    default:
        return KILN_SYSTEM_ERROR;
    }
}

bool fail_errno(struct error *error, const char *what) {
    char text[128];
    int code = errno;
    return fail(error, status_of_errno(code), "%s: %s", what, strerror_r(code, text, sizeof text));
}

void close_fd(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

bool socket_address(const char *dir, const char *name, struct sockaddr_un *address, struct error *error) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if ((size_t)snprintf(address->sun_path, sizeof address->sun_path, "%s/%s", dir, name) <
        sizeof address->sun_path)
        return true;
    return fail(
        error, KILN_INVALID_ARGUMENT,
        "the socket folder's path is too long: %zu bytes, where a Unix socket leaves room for %zu: %s",
        strlen(dir), sizeof address->sun_path - strlen(name) - 2, dir);
}

/* Connecting blocks while the listener's backlog is full, for as long as the send timeout allows. */
static int connect_until(int fd, const struct sockaddr_un *address, int64_t deadline) {
    int result;
    do {
        int64_t left = deadline - clock_ns();
        left = left > NS_PER_MS ? left : NS_PER_MS;
        struct timeval timeout = {left / NS_PER_S, left % NS_PER_S / NS_PER_US};
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        result = connect(fd, (const struct sockaddr *)address, sizeof *address);
    } while (result != 0 && errno == EINTR);
    return result;
}

bool socket_connect(const char *dir, const char *name, int type, int64_t deadline, int *fd,
                    struct error *error) {
    struct sockaddr_un address;
    if (!socket_address(dir, name, &address, error))
        return false;
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return fail_errno(error, "cannot create a socket");
    if (connect_until(*fd, &address, deadline) == 0)
        return true;
    bool absent = errno == ENOENT || errno == ECONNREFUSED || errno == ENOTDIR;
    fail_errno(error, address.sun_path);
    error->status = absent ? KILN_NO_DAEMON : error->status;
    error_prefix(error, absent ? "no kiln daemon is running" : "cannot reach the kiln daemon");
    close_fd(fd);
    return false;
}

bool socket_wait(int fd, short events, int64_t deadline, struct error *error) {
    struct pollfd watch = {.fd = fd, .events = events};
    int ready;
    do {
        int64_t left = deadline - clock_ns();
        left = left > 0 ? left : 0;
        struct timespec timeout = {left / NS_PER_S, left % NS_PER_S};
        ready = ppoll(&watch, 1, deadline == NO_DEADLINE ? NULL : &timeout, NULL);
    } while (ready < 0 && errno == EINTR);
    if (ready < 0)
        return fail_errno(error, "cannot wait on a socket");
    return ready > 0 || fail(error, KILN_TIMEOUT, "the daemon did not answer in time");
}

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(PACKET_MAX_FDS * sizeof(int))];
};

bool packet_send(int fd, const struct packet *packet, struct error *error) {
    union fd_space space = {.bytes = {0}};
    struct iovec data = {packet->data, packet->size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    size_t count = 0;
    while (count < PACKET_MAX_FDS && packet->fds[count] >= 0)
        count++;
    if (count) {
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(&space.header), packet->fds, count * sizeof(int));
    }
    return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
           fail_errno(error, "cannot send a packet");
}

static void take_fds(struct msghdr *message, struct packet *packet) {
    _Static_assert(sizeof(union fd_space) == CMSG_LEN(sizeof packet->fds), "padding would admit more");
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
        memcpy(packet->fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
}

bool packet_receive(int fd, struct packet *packet, struct error *error) {
    union fd_space space;
    struct iovec data = {packet->data, packet->size};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    for (int i = 0; i < PACKET_MAX_FDS; i++)
        packet->fds[i] = -1;
    ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return fail_errno(error, "cannot receive a packet");
    take_fds(&message, packet);
    if (size > 0 && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))) {
        packet->size = (size_t)size;
        return true;
    }
    packet_close_fds(packet);
    if (size == 0)
        return fail(error, KILN_DISCONNECTED, "the connection was closed");
    if (message.msg_flags & MSG_TRUNC)
        return fail(error, KILN_LIMIT_EXCEEDED, "a packet is over the limit of %zu bytes", packet->size);
    return fail(error, KILN_LIMIT_EXCEEDED,
                "a packet carries over %d descriptors, or its receiver has too many open files",
                PACKET_MAX_FDS);
}

void packet_close_fds(struct packet *packet) {
    for (int i = 0; i < PACKET_MAX_FDS; i++)
        close_fd(&packet->fds[i]);
}

bool bell_ring(int fd) {
    return send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 || errno == EAGAIN;
}

bool bell_clear(int fd) {
    char rings[256];
    ssize_t count = recv(fd, rings, sizeof rings, MSG_DONTWAIT);
    return count > 0 || (count < 0 && errno == EAGAIN);
}
