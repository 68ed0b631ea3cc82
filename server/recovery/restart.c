#include "server/recovery/restart.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/log.h"
#include "server/notify.h"
#include "server/recovery/roster.h"
#include "server/signals.h"

#define STABLE_NS (60 * NS_PER_S) /* serving for this long ends a streak of restarts */

static struct legacy inherited = {.lock_fd = -1, .listener_fd = -1};

/* All is made ahead, since after a crash the heap cannot be trusted. */
static struct {
    char **words, **environment, variable[sizeof LEGACY_VARIABLE + 16];
    int death_signal, legacy_fd, lock_fd;
    atomic_int listener_fd;
    _Atomic uint64_t limit;
    _Atomic int64_t ready_ns;
    atomic_bool forbidden;
} plan = {.legacy_fd = -1};

bool restart_init(char **words, struct config *config) {
    bool restarted = legacy_inherit(&inherited, config);
    plan.words = words;
    plan.listener_fd = inherited.listener_fd;
    prctl(PR_GET_PDEATHSIG, &plan.death_signal);
    prctl(restarted ? PR_SET_NAME : PR_GET_NAME, inherited.name);
    while (restarted && waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    return restarted;
}

const struct legacy *restart_legacy(void) {
    return &inherited;
}

static bool copy_environment(struct error *error) {
    size_t count = 0;
    while (environ[count])
        count++;
    plan.environment = (char **)calloc(count + 2, sizeof *plan.environment);
    if (!plan.environment)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to prepare a restart");
    snprintf(plan.variable, sizeof plan.variable, LEGACY_VARIABLE "=%d", plan.legacy_fd);
    memcpy((void *)plan.environment, (void *)environ, count * sizeof *environ);
    plan.environment[count] = plan.variable;
    return true;
}

bool restart_prepare(const struct config *config, int lock_fd, struct error *error) {
    if (plan.legacy_fd < 0)
        plan.lock_fd = lock_fd;
    if (config->restart_limit && (!legacy_keep_config(config, &plan.legacy_fd, error) ||
                                  (!plan.environment && !copy_environment(error))))
        return false;
    plan.limit = config->restart_limit;
    return true;
}

void restart_note_ready(int listener_fd) {
    plan.listener_fd = listener_fd;
    plan.ready_ns = clock_ns();
}

void restart_forbid(void) {
    plan.forbidden = true;
}

bool restart_is_wanted(void) {
    return plan.limit > 0 && !plan.forbidden;
}

/* The calling thread becomes the next image's first, and hands on what is set for each thread. */
static void execute(const struct legacy *legacy) {
    sigset_t blocked = control_signals();
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    prctl(PR_SET_PDEATHSIG, plan.death_signal);
    prctl(PR_SET_TIMERSLACK, 0);
    if (legacy_seal(legacy, plan.legacy_fd))
        execve("/proc/self/exe", plan.words, plan.environment);
    log_line("cannot restart: %s", strerror(errno));
}

static int restart(const struct error *reason) {
    struct legacy next = inherited;
    next.left_ns = clock_ns();
    next.streak = plan.ready_ns && next.left_ns - plan.ready_ns >= STABLE_NS ? 1 : next.streak + 1;
    if (next.streak > plan.limit) {
        log_line("giving up after %" PRIu64 " restarts in a row; restart_limit allows no more",
                 inherited.streak);
        notify_service_manager("STATUS=Gave up: %s", reason->message);
        return EXIT_GAVE_UP;
    }
    next.restarts++;
    next.cause = *reason;
    next.lock_fd = plan.lock_fd;
    next.listener_fd = plan.listener_fd;
    log_line("restarting (%" PRIu64 " in a row, of at most %" PRIu64 ")", next.streak, plan.limit);
    notify_service_manager("WATCHDOG=1\nSTATUS=Restarting: %s", reason->message);
    execute(&next);
    return EXIT_FAILURE;
}

/* One thread leaves and any others wait for it. If a damaged lane crashes it, it comes here again. */
void restart_or_exit(const struct error *reason) {
    static atomic_int leaver, attempts;
    static const struct error *first;
    int earlier = 0;
    if (!atomic_compare_exchange_strong(&leaver, &earlier, gettid()))
        while (earlier != gettid())
            pause();
    if (++attempts == 1) {
        first = reason;
        roster_dismiss(reason);
    }
    if (attempts > 2)
        _exit(EXIT_FAILURE);
    log_line("%s", first->message);
    _exit(restart_is_wanted() ? restart(first) : EXIT_FAILURE);
}
