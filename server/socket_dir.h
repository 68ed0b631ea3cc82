/* The folder of a daemon's sockets, and who may use them: root, the daemon's user, and one group. */
#ifndef KILN_SERVER_SOCKET_DIR_H
#define KILN_SERVER_SOCKET_DIR_H

#include <sys/socket.h>

#include "protocol/error.h"

#define PRIVATE_SOCKET_PREFIX "peer-"
#define NO_GROUP ((gid_t)-1)

struct socket_dir {
    const char *path;
    int fd, lock_fd;
    gid_t group;
};

/* Reads the `group` setting. "auto" is the group kiln, if there is one and this user is root or in it.
 * Otherwise it is NO_GROUP, as are "none" and an empty name. */
bool find_group(const char *name, gid_t *group, struct error *error);

/* Creates the folder if need be, locks it, and removes the sockets that a dead daemon left. Fails while
 * another daemon holds it. From here on the process creates files for its own user only. After a restart,
 * `lock_fd` is the lock that is still held, and tenant.sock stays if `listens`. */
bool socket_dir_open(struct socket_dir *dir, const char *path, const char *group, int lock_fd, bool listens,
                     struct error *error);

/* Removes the sockets and the lock. */
void socket_dir_close(struct socket_dir *dir);

/* Lets the group use a socket that was just bound. */
bool socket_dir_publish(const struct socket_dir *dir, const char *name, struct error *error);

/* Root, or the daemon's own user. */
bool user_is_administrator(uid_t uid);

/* Judges a connected socket by the kernel's record of its peer. */
bool socket_dir_admits(const struct socket_dir *dir, int fd, struct ucred *peer, struct error *error);

/* Whether the group is among the supplementary ones of the socket's peer. */
bool peer_has_group(int fd, gid_t group);

#endif
