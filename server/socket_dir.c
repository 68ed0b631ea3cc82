#include "server/socket_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/transport.h"
#include "server/setting.h"

#define LOCK_FILE "kilnd.lock"
#define USUAL_GROUP "kiln"

/* Only root and a group's members can give it a file. */
static bool may_share_with(gid_t group) {
    return geteuid() == 0 || getegid() == group || group_member(group);
}

bool find_group(const char *name, gid_t *group, struct error *error) {
    bool automatic = strcasecmp(name, "auto") == 0;
    const struct group *usual = automatic ? getgrnam(USUAL_GROUP) : NULL;
    *group = usual && may_share_with(usual->gr_gid) ? usual->gr_gid : NO_GROUP;
    return automatic || !*name || strcasecmp(name, "none") == 0 || setting_find_group(name, group, error);
}

static bool fail_on(const struct socket_dir *dir, const char *action, struct error *error) {
    fail_errno(error, dir->path);
    error_prefix(error, "cannot %s the socket folder", action);
    return false;
}

static bool make_folders(const struct socket_dir *dir, struct error *error) {
    char path[PATH_MAX];
    size_t length = (size_t)snprintf(path, sizeof path, "%s", dir->path);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    umask(S_IWGRP | S_IWOTH);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    bool made = mkdir(path, dir->group == NO_GROUP ? 0700 : 0750) == 0;
    umask(S_IRWXG | S_IRWXO);
    if (!made)
        return errno == EEXIST || fail_on(dir, "create", error);
    return chown(path, (uid_t)-1, dir->group) == 0 || fail_on(dir, "give the group", error);
}

/* Whoever can replace the sockets can pose as the daemon. */
static bool open_folder(struct socket_dir *dir, struct error *error) {
    struct stat folder;
    dir->fd = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir->fd < 0 || fstat(dir->fd, &folder) != 0)
        return fail_on(dir, "open", error);
    if (folder.st_uid != geteuid() && folder.st_uid != 0 && geteuid() != 0)
        return fail(error, KILN_PERMISSION_DENIED, "the socket folder %s belongs to another user, uid %u",
                    dir->path, folder.st_uid);
    if ((folder.st_mode & S_IWOTH) && !(folder.st_mode & S_ISVTX))
        return fail(error, KILN_PERMISSION_DENIED,
                    "anyone may write to the socket folder %s: its mode is %04o", dir->path,
                    folder.st_mode & 07777);
    return true;
}

static bool fail_taken(const struct socket_dir *dir, int fd, struct error *error) {
    char pid[16] = "";
    ssize_t length = read(fd, pid, sizeof pid - 1);
    return fail(error, KILN_SYSTEM_ERROR, "another kilnd is already running on %s (pid %.*s)", dir->path,
                length > 0 ? (int)strspn(pid, "0123456789") : 0, pid);
}

/* A daemon that is leaving removes the file, so a lock won on a removed one is worth nothing. */
static bool take_lock(struct socket_dir *dir, struct error *error) {
    while (dir->lock_fd < 0) {
        struct stat locked, named;
        int fd = openat(dir->fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || fstat(fd, &locked) != 0) {
            errno == EWOULDBLOCK ? fail_taken(dir, fd, error) : fail_on(dir, "lock", error);
            close_fd(&fd);
            return false;
        }
        if (fstatat(dir->fd, LOCK_FILE, &named, 0) == 0 && named.st_ino == locked.st_ino)
            dir->lock_fd = fd;
        else
            close(fd);
    }
    return (ftruncate(dir->lock_fd, 0) == 0 && dprintf(dir->lock_fd, "%d\n", getpid()) > 0) ||
           fail_on(dir, "write to", error);
}

static bool is_socket_name(const char *name) {
    return strcmp(name, TENANT_SOCKET) == 0 || strcmp(name, CONTROL_SOCKET) == 0 ||
           strncmp(name, PRIVATE_SOCKET_PREFIX, strlen(PRIVATE_SOCKET_PREFIX)) == 0;
}

/* NNG would delete any file that is in its way, so one that is no socket stops the start. */
static bool remove_sockets(const struct socket_dir *dir, const char *spared, struct error *error) {
    DIR *listing = opendir(dir->path);
    if (!listing)
        return fail_on(dir, "list", error);
    bool clear = true;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat file;
        if (!is_socket_name(entry->d_name) || strcmp(entry->d_name, spared) == 0 ||
            fstatat(dir->fd, entry->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (S_ISSOCK(file.st_mode))
            unlinkat(dir->fd, entry->d_name, 0);
        else
            clear = fail(error, KILN_SYSTEM_ERROR,
                         "%s/%s is not a socket, and kilnd needs that name: move it away", dir->path,
                         entry->d_name);
    }
    closedir(listing);
    return clear;
}

bool socket_dir_open(struct socket_dir *dir, const char *path, const char *group, int lock_fd, bool listens,
                     struct error *error) {
    struct sockaddr_un longest;
    *dir = (struct socket_dir){.path = path, .fd = -1, .lock_fd = lock_fd};
    if (socket_address(path, CONTROL_SOCKET, &longest, error) && find_group(group, &dir->group, error) &&
        make_folders(dir, error) && open_folder(dir, error) && (lock_fd >= 0 || take_lock(dir, error)) &&
        remove_sockets(dir, listens ? TENANT_SOCKET : "", error))
        return true;
    socket_dir_close(dir);
    return false;
}

void socket_dir_close(struct socket_dir *dir) {
    if (dir->lock_fd >= 0) {
        remove_sockets(dir, "", &(struct error){0});
        unlinkat(dir->fd, LOCK_FILE, 0);
    }
    close_fd(&dir->lock_fd);
    close_fd(&dir->fd);
}

bool socket_dir_publish(const struct socket_dir *dir, const char *name, struct error *error) {
    if (fchownat(dir->fd, name, (uid_t)-1, dir->group, AT_SYMLINK_NOFOLLOW) == 0 &&
        fchmodat(dir->fd, name, dir->group == NO_GROUP ? 0600 : 0660, 0) == 0)
        return true;
    return fail_on(dir, "give the group a socket in", error);
}

bool peer_has_group(int fd, gid_t group) {
    socklen_t size = NGROUPS_MAX * sizeof(gid_t);
    gid_t *groups = malloc(size);
    bool found = false;
    if (groups && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0)
        for (size_t i = 0; i < size / sizeof *groups; i++)
            found |= groups[i] == group;
    free(groups);
    return found;
}

bool user_is_administrator(uid_t uid) {
    return uid == 0 || uid == geteuid();
}

bool socket_dir_admits(const struct socket_dir *dir, int fd, struct ucred *peer, struct error *error) {
    socklen_t size = sizeof *peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &size) != 0)
        return fail_errno(error, "cannot identify the client");
    if (user_is_administrator(peer->uid) ||
        (dir->group != NO_GROUP && (peer->gid == dir->group || peer_has_group(fd, dir->group))))
        return true;
    return fail(error, KILN_PERMISSION_DENIED,
                "uid %u is neither the daemon's user nor in its configured group", peer->uid);
}
