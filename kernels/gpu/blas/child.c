#include "kernels/gpu/blas/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/clock.h"

enum {
    DEFAULT_SECONDS = 60, /* rocBLAS reads all its kernels as it starts */
    LONGEST_SECONDS = 3600,
    GLANCE_MS = 20,
};

struct child {
    pid_t pid;
    int output;      /* both its streams */
    char words[256]; /* the first of them */
    size_t used;
};

/* Gives an errno. */
static int start(struct child *child, char *const *arguments) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    sigset_t none;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    /* In a group of its own, a terminal's Ctrl-C does not pass for a failure of the library. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int code = posix_spawn(&child->pid, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
    if (code)
        close(ends[0]);
    child->output = ends[0];
    return code;
}

/* Says whether its output has ended. */
static bool listen_briefly(struct child *child) {
    char piece[256];
    if (poll(&(struct pollfd){.fd = child->output, .events = POLLIN}, 1, GLANCE_MS) <= 0)
        return false;
    ssize_t size = read(child->output, piece, sizeof piece);
    for (ssize_t i = 0; i < size && child->used + 1 < sizeof child->words; i++)
        if (piece[i] != '\n' || child->used)
            child->words[child->used++] = (char)(piece[i] == '\n' ? ' ' : piece[i]);
    return size == 0;
}

static int allowed_seconds(void) {
    const char *text = getenv("KILN_BLAS_PROBE_SECONDS");
    long seconds = text ? strtol(text, NULL, 10) : 0;
    return seconds > 0 && seconds <= LONGEST_SECONDS ? (int)seconds : DEFAULT_SECONDS;
}

static enum probe_status judge(struct child *child, int status, struct error *cause) {
    while (child->used && child->words[child->used - 1] == ' ')
        child->words[--child->used] = '\0';
    if (WIFSIGNALED(status)) {
        error_set(cause, KILN_DEVICE_ERROR, "its probe died of signal %d%s%s", WTERMSIG(status),
                  child->used ? ": " : "", child->words);
        return PROBE_FAILED;
    }
    int code = WEXITSTATUS(status);
    if (code == PROBE_PASSED || code == PROBE_FOUND_NO_LIBRARY) {
        error_set(cause, KILN_UNSUPPORTED, "%s", child->words);
        return (enum probe_status)code;
    }
    error_set(cause, KILN_DEVICE_ERROR, "its probe exited with %d: %s", code, child->words);
    return code == PROBE_FOUND_NO_DEVICE ? PROBE_FOUND_NO_DEVICE : PROBE_FAILED;
}

enum probe_status probe_in_child(const char *program, const char *device, int runtime_major,
                                 const _Atomic bool *abandoned, struct error *cause) {
    struct child child = {0};
    char major[16];
    snprintf(major, sizeof major, "%d", runtime_major);
    int code = start(&child, (char *[]){(char *)program, (char *)device, major, NULL});
    if (code) {
        error_set(cause, KILN_SYSTEM_ERROR, "cannot run %s: %s", program, strerror(code));
        return code == ENOENT ? PROBE_FOUND_NO_LIBRARY : PROBE_FAILED;
    }
    int seconds = allowed_seconds(), status = 0;
    bool ended = false;
    for (int64_t end = clock_ns() + seconds * NS_PER_S; !ended && !*abandoned && clock_ns() < end;)
        ended = listen_briefly(&child);
    if (!ended)
        kill(child.pid, SIGKILL);
    close(child.output);
    bool is_known = waitpid(child.pid, &status, 0) == child.pid;
    if (!ended)
        error_set(cause, KILN_TIMEOUT, "its probe gave no answer in %d s", seconds);
    else if (!is_known)
        error_set(cause, KILN_SYSTEM_ERROR, "how its probe ended is unknown: %s", strerror(errno));
    return ended && is_known ? judge(&child, status, cause) : PROBE_FAILED;
}
