#include "client/cli/checkup.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LINE_SIZE = 2048,
    EXIT_WAIT_MS = 2000
};

void checkup_add(struct checkup *checkup, const char *verdict, const char *check, const char *detail,
                 const char *advice) {
    checkup->failures += strcmp(verdict, FINDING_FAILED) == 0;
    json_array_append_new(checkup->findings, json_pack("{s:s, s:s, s:s, s:s}", "check", check, "verdict",
                                                       verdict, "detail", detail, "advice", advice));
    if (!checkup->arguments->json)
        printf("%-7s  %-18s  %s%s%s\n", verdict, check, detail, *advice ? ". " : "", advice);
}

/* A driver may print lines of its own. */
static void take_line(struct checkup *checkup, char *line) {
    static const char *const VERDICTS[] = {FINDING_OK, FINDING_NOTE, FINDING_WARNING, FINDING_FAILED};
    const char *verdict = strsep(&line, "\t"), *check = strsep(&line, "\t"), *detail = strsep(&line, "\t");
    if (line && strcmp(verdict, FINDING_FACT) == 0)
        json_object_set_new(checkup->facts, check, json_string(detail));
    for (size_t i = 0; line && i < sizeof VERDICTS / sizeof *VERDICTS; i++)
        if (strcmp(verdict, VERDICTS[i]) == 0)
            checkup_add(checkup, verdict, check, detail, line);
}

/* Returns false if the child fell silent without closing its output. */
static bool read_lines(struct checkup *checkup, int fd, double seconds) {
    char line[LINE_SIZE], byte;
    size_t used = 0;
    while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)(seconds * 1000) + 1) > 0) {
        if (read(fd, &byte, 1) != 1)
            return true;
        if (byte == '\n') {
            line[used] = '\0';
            used = 0;
            take_line(checkup, line);
        } else if (used + 1 < sizeof line) {
            line[used++] = byte;
        }
    }
    return false;
}

/* A process that is stuck in a driver does not even die, and is left behind. */
static int reap(pid_t child) {
    int status = 0;
    for (int waited = 0; waited < EXIT_WAIT_MS && waitpid(child, &status, WNOHANG) == 0; waited++)
        usleep(1000);
    return status;
}

static bool watch(struct checkup *checkup, pid_t child, int fd, double seconds, struct error *error) {
    bool ended = read_lines(checkup, fd, seconds);
    if (!ended)
        kill(child, SIGKILL);
    int status = reap(child);
    if (!ended)
        return fail(error, KILN_TIMEOUT, "the next check gave no answer in %g s", seconds);
    if (WIFSIGNALED(status))
        return fail(error, KILN_SYSTEM_ERROR, "the next check died of signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           fail(error, KILN_SYSTEM_ERROR, "the next check exited with %d", WEXITSTATUS(status));
}

static bool examine(struct checkup *checkup, const struct examination *examination, struct error *error) {
    double seconds = checkup->arguments->seconds > 0 ? checkup->arguments->seconds : examination->seconds;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot make a pipe: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDOUT_FILENO);
        examination->work(checkup, examination->context);
        _exit(EXIT_SUCCESS);
    }
    bool started = child > 0 || fail(error, KILN_SYSTEM_ERROR, "cannot start a process: %s", strerror(errno));
    close(ends[1]);
    bool finished = started && watch(checkup, child, ends[0], seconds, error);
    close(ends[0]);
    return finished;
}

void checkup_run(struct checkup *checkup, const struct examination *examination) {
    struct error error;
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would discard the child's status */
    fflush(stdout);
    if (!examine(checkup, examination, &error))
        checkup_add(checkup, FINDING_FAILED, examination->check, error.message, examination->advice);
}
