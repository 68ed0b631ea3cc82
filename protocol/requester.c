#include "protocol/requester.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "protocol/bounds.h"
#include "protocol/transport.h"

enum {
    FRAME_MESSAGE = 1
};
#define REQUEST_ID_MARK UINT32_C(0x80000000)

static const unsigned char REQ_GREETING[8] = {0, 'S', 'P', 0, 0, 0x30, 0, 0};
static const unsigned char REP_GREETING[8] = {0, 'S', 'P', 0, 0, 0x31, 0, 0};

/* Big-endian. The length counts the id and the body. */
struct __attribute__((packed)) frame {
    uint8_t type;
    uint64_t length;
    uint32_t id;
};

static bool send_all(int fd, const void *data, size_t size, int64_t deadline, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = send(fd, (const char *)data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EAGAIN)
            return fail_errno(error, "cannot send to the daemon");
        else if (!socket_wait(fd, POLLOUT, deadline, error))
            return false;
    }
    return true;
}

static bool receive_all(int fd, void *data, size_t size, int64_t deadline, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(fd, (char *)data + done, size - done, MSG_DONTWAIT);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return fail(error, KILN_DISCONNECTED, "the daemon closed the connection");
        else if (errno != EAGAIN)
            return fail_errno(error, "cannot receive from the daemon");
        else if (!socket_wait(fd, POLLIN, deadline, error))
            return false;
    }
    return true;
}

static bool greet(int fd, int64_t deadline, struct error *error) {
    unsigned char answer[sizeof REP_GREETING];
    if (!send_all(fd, REQ_GREETING, sizeof REQ_GREETING, deadline, error) ||
        !receive_all(fd, answer, sizeof answer, deadline, error))
        return false;
    return memcmp(answer, REP_GREETING, sizeof answer) == 0 ||
           fail(error, KILN_BAD_MESSAGE, "the control endpoint is not an NNG REP socket");
}

static bool give_up(struct requester *requester) {
    close_fd(&requester->fd);
    return false;
}

bool requester_open(struct requester *requester, const char *dir, const char *name, int64_t deadline,
                    struct error *error) {
    *requester = (struct requester){.fd = -1};
    return socket_connect(dir, name, SOCK_STREAM, deadline, &requester->fd, error) &&
           (greet(requester->fd, deadline, error) || give_up(requester));
}

static bool receive_frame(int fd, uint32_t *id, void *body, size_t *size, int64_t deadline,
                          struct error *error) {
    struct frame frame;
    if (!receive_all(fd, &frame, sizeof frame, deadline, error))
        return false;
    uint64_t length = be64toh(frame.length) - sizeof frame.id;
    if (frame.type != FRAME_MESSAGE || length > LIMIT_REPLY_BYTES)
        return fail(error, KILN_BAD_MESSAGE, "the daemon sent a frame of type %u and %" PRIu64 " bytes",
                    frame.type, length);
    *id = be32toh(frame.id);
    *size = length;
    return receive_all(fd, body, length, deadline, error);
}

bool requester_call(struct requester *requester, const void *request, size_t request_size, void *reply,
                    size_t *reply_size, int64_t deadline, struct error *error) {
    uint32_t id = ++requester->request_id | REQUEST_ID_MARK;
    struct frame frame = {FRAME_MESSAGE, htobe64(request_size + sizeof frame.id), htobe32(id)};
    if (!send_all(requester->fd, &frame, sizeof frame, deadline, error) ||
        !send_all(requester->fd, request, request_size, deadline, error))
        return give_up(requester);
    for (uint32_t answered = 0; answered != id;) {
        if (!socket_wait(requester->fd, POLLIN, deadline, error))
            return false;
        if (!receive_frame(requester->fd, &answered, reply, reply_size, deadline, error))
            return give_up(requester);
    }
    return true;
}
