#include "client/cli/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SHOWN_PATH_LENGTH = 160 /* leaves room in a message for the cause */
};

static bool fail_errno(const char *action, struct error *error) {
    return fail(error, KILN_BAD_FILE, "cannot %s: %s", action, strerror(errno));
}

static bool check_regular(const struct stat *status, struct error *error) {
    return S_ISREG(status->st_mode) || fail(error, KILN_BAD_FILE, "it is %s",
                                            S_ISDIR(status->st_mode) ? "a folder" : "not a regular file");
}

bool file_open(const char *path, struct file *file, struct error *error) {
    /* Without O_NONBLOCK, a named pipe would hang here rather than be refused. */
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0)
        return fail_errno("open it", error);
    struct stat status;
    bool ok = fstat(file->fd, &status) == 0 ? check_regular(&status, error) : fail_errno("examine it", error);
    if (ok)
        file->size = (uint64_t)status.st_size;
    else
        file_close(file);
    return ok;
}

void file_close(struct file *file) {
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

bool file_read(const struct file *file, uint64_t offset, void *out, size_t size, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file->fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (count < 0)
            return fail_errno("read it", error);
        if (count == 0)
            return fail(error, KILN_BAD_FILE, "it is truncated: %zu bytes are needed, and it has %zu",
                        (size_t)offset + size, (size_t)file->size);
        done += (size_t)count;
    }
    return true;
}

static bool resolve_new(const char *path, char *resolved, struct error *error) {
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder))
        return fail_errno("find its folder", error);
    const char *slash = strrchr(path, '/');
    if (snprintf(resolved, PATH_MAX, "%s/%s", folder, slash ? slash + 1 : path) >= PATH_MAX)
        return fail(error, KILN_BAD_FILE, "its full path is longer than %d bytes", PATH_MAX - 1);
    return access(folder, W_OK) == 0 || fail_errno("write in its folder", error);
}

bool file_resolve_output(const char *path, char *resolved, struct error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? resolve_new(path, resolved, error) : fail_errno("write it", error);
    if (!realpath(path, resolved) || access(resolved, W_OK) != 0)
        return fail_errno("write it", error);
    return check_regular(&status, error);
}

/* Those of the file being replaced, or else of any new file. */
static mode_t permissions_for(const char *path) {
    struct stat status;
    if (stat(path, &status) == 0)
        return status.st_mode & ACCESSPERMS;
    mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

/* Closes `fd`. */
static bool fill(int fd, mode_t mode, file_writer *write, const void *content, struct error *error) {
    fchmod(fd, mode); /* FAT and the like refuse, and lose nothing by it */
    FILE *stream = fdopen(fd, "wb");
    if (!stream) {
        close(fd);
        return fail_errno("write it", error);
    }
    bool ok = write(stream, content, error);
    if (ok && (fflush(stream) != 0 || ferror(stream) || fsync(fd) != 0))
        ok = fail_errno("write it", error);
    if (fclose(stream) != 0 && ok)
        ok = fail_errno("write it", error);
    return ok;
}

static bool write_beside(const char *path, file_writer *write, const void *content, struct error *error) {
    char temporary[PATH_MAX + sizeof "/.kiln-XXXXXX"];
    snprintf(temporary, sizeof temporary, "%.*s/.kiln-XXXXXX", (int)(strrchr(path, '/') - path), path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return fail_errno("write in its folder", error);
    bool ok = fill(fd, permissions_for(path), write, content, error) &&
              (rename(temporary, path) == 0 || fail_errno("replace it", error));
    if (!ok)
        unlink(temporary);
    return ok;
}

bool file_replace(const char *resolved, file_writer *write, const void *content, struct error *error) {
    /* Ctrl-C waits, and a file size limit becomes an error, so that no temporary file stays behind. */
    sigset_t all, before;
    sigfillset(&all);
    signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_BLOCK, &all, &before);
    bool ok = write_beside(resolved, write, content, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}

/* A blocked signal waits even if it is ignored, as under nohup. */
static bool is_interrupted(void) {
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t waiting;
    sigpending(&waiting);
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++) {
        struct sigaction action;
        if (sigismember(&waiting, SIGNALS[i]) && sigaction(SIGNALS[i], NULL, &action) == 0 &&
            action.sa_handler != SIG_IGN)
            return true;
    }
    return false;
}

bool file_write_at(FILE *stream, uint64_t offset, const void *data, size_t size, struct error *error) {
    if (is_interrupted())
        return fail(error, KILN_CANCELLED, "interrupted");
    return (fseeko(stream, (off_t)offset, SEEK_SET) == 0 && fwrite(data, 1, size, stream) == size) ||
           fail_errno("write it", error);
}

bool file_blame(const char *operand, const char *path, struct error *error) {
    size_t length = strlen(path), hidden = length > SHOWN_PATH_LENGTH ? length - SHOWN_PATH_LENGTH : 0;
    error_prefix(error, "%s=%s%s", operand, hidden ? "..." : "", path + hidden);
    return false;
}
