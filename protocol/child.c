#include "protocol/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/clock.h"

#define DEATH_SECONDS 2.0

pid_t child_fork(struct error *error) {
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would discard the child's status */
    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (pid < 0)
        error_set(error, KILN_SYSTEM_ERROR, "cannot start a process: %s", strerror(errno));
    return pid;
}

void child_describe_end(int status, struct error *how) {
    if (WIFSIGNALED(status))
        error_set(how, KILN_DEVICE_ERROR, "the process died of signal %d (%s)", WTERMSIG(status),
                  strsignal(WTERMSIG(status)));
    else
        error_set(how, KILN_DEVICE_ERROR, "the process exited with %d", WEXITSTATUS(status));
}

bool reporter_start(struct reporter *reporter, double silence_limit, struct error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot make a pipe: %s", strerror(errno));
    pid_t pid = child_fork(error);
    *reporter = (struct reporter){.pid = pid, .fd = ends[pid == 0], .silence_limit = silence_limit};
    close(ends[pid != 0]);
    if (pid < 0)
        close(reporter->fd);
    return pid >= 0;
}

bool reporter_read_line(struct reporter *reporter, char *line, size_t size) {
    struct pollfd output = {.fd = reporter->fd, .events = POLLIN};
    size_t used = 0;
    for (char byte = 0; byte != '\n';) {
        reporter->hung = reporter->hung || poll(&output, 1, (int)(reporter->silence_limit * 1000) + 1) <= 0;
        if (reporter->hung || read(reporter->fd, &byte, 1) != 1)
            return false;
        if (byte != '\n' && used + 1 < size)
            line[used++] = byte;
    }
    line[used] = '\0';
    return true;
}

static bool reap(pid_t pid, double seconds, int *status) {
    int64_t deadline = clock_ns() + (int64_t)(seconds * NS_PER_S);
    while (waitpid(pid, status, WNOHANG) == 0) {
        if (clock_ns() > deadline)
            return false;
        usleep(1000);
    }
    return true;
}

bool reporter_end(struct reporter *reporter, struct error *how) {
    int status = 0;
    reporter->hung = reporter->hung || !reap(reporter->pid, reporter->silence_limit, &status);
    if (reporter->hung) {
        kill(reporter->pid, SIGKILL);
        reap(reporter->pid, DEATH_SECONDS, &status); /* one that is stuck in a driver does not even die */
        error_set(how, KILN_TIMEOUT, "the process gave no answer in %g s", reporter->silence_limit);
    } else {
        child_describe_end(status, how);
    }
    close(reporter->fd);
    return !reporter->hung && status == 0;
}
