/* Unix sockets and memfds, as both sides use them. Nothing here raises a signal, and every descriptor is
 * closed on exec. Thread-safe. */
#ifndef KILN_PROTOCOL_TRANSPORT_H
#define KILN_PROTOCOL_TRANSPORT_H

#include <sys/un.h>

#include "protocol/error.h"

#define SYSTEM_SOCKET_DIR "/run/kiln"
#define TENANT_SOCKET "tenant.sock"
#define CONTROL_SOCKET "control.sock"

enum {
    PROTOCOL_VERSION = 1,
    PACKET_MAX_FDS = 2
};

/* Sets the error from errno, as "what: reason", and returns false. */
bool fail_errno(struct error *error, const char *what);

bool socket_address(const char *dir, const char *name, struct sockaddr_un *address, struct error *error);

/* Fails with KILN_NO_DAEMON when nothing listens there. */
bool socket_connect(const char *dir, const char *name, int type, int64_t deadline, int *fd,
                    struct error *error);

/* Waits for poll events or a hang-up. Fails with KILN_TIMEOUT. */
bool socket_wait(int fd, short events, int64_t deadline, struct error *error);

/* Closes the descriptor unless it is -1, and makes it -1. */
void close_fd(int *fd);

/* One message on tenant.sock, with its descriptors. Unused ones are -1. */
struct packet {
    void *data;
    size_t size;
    int fds[PACKET_MAX_FDS];
};

/* Neither waits: they fail with KILN_TIMEOUT instead, and with KILN_DISCONNECTED once the peer is gone. To
 * receive, set `size` to the capacity; after a success the caller owns the descriptors. */
bool packet_send(int fd, const struct packet *packet, struct error *error);
bool packet_receive(int fd, struct packet *packet, struct error *error);
void packet_close_fds(struct packet *packet);

/* A bell is a socket pair on which any byte wakes the other side. Neither call waits; both return false once
 * the peer is gone. */
bool bell_ring(int fd);
bool bell_clear(int fd);

/* A zeroed memfd whose size is sealed. */
bool memfd_make(const char *name, size_t size, int *fd, struct error *error);

/* Maps the first `size` bytes of a peer's memfd, if no later act of the peer can make access to them fault.
 */
bool memfd_map(int fd, size_t size, void **data, struct error *error);
void memfd_unmap(void *data, size_t size);

#endif
