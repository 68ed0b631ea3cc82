#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/tune/emit.h"

/* The daemon may be another user's. */
#define FOLDER_MODE 0755
#define TABLE_MODE 0644

/* What fails here shows when the file is created. */
static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, FOLDER_MODE);
        *slash = '/';
    }
}

static bool replace(const char *path, const char *text, mode_t mode) {
    char temporary[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return false;
    fchmod(file, mode);
    bool written = dprintf(file, "%s", text) == (int)strlen(text) && fsync(file) == 0;
    if (close(file) == 0 && written && rename(temporary, path) == 0)
        return true;
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

bool emit_file(const char *path, const char *text, struct error *error) {
    char resolved[PATH_MAX];
    struct stat status = {.st_mode = S_IFREG | TABLE_MODE};
    if (!realpath(path, resolved) && snprintf(resolved, sizeof resolved, "%s", path) >= PATH_MAX)
        return fail(error, KILN_BAD_FILE, "the path is too long: %.200s", path);
    if (stat(resolved, &status) != 0)
        make_folders(resolved);
    if (!S_ISREG(status.st_mode))
        return fail(error, KILN_BAD_FILE, "cannot write %s: it is not a plain file", path);
    /* Signals wait, so that no temporary file stays behind. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    bool ok = replace(resolved, text, status.st_mode & ALLPERMS) ||
              fail(error, KILN_BAD_FILE, "cannot write %s: %s", path, strerror(errno));
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}
