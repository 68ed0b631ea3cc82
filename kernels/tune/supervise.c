/* The process that measures, and the one that outlives it. */
#include <math.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/tune/search.h"
#include "kernels/tune/start.h"
#include "protocol/child.h"
#include "protocol/clock.h"

#define BUDGET_GRACE 5.0 /* seconds for the measurement in hand */

enum {
    MOST_CRASHES = 40,
    MOST_BARREN_CRASHES = 3, /* that add nothing to the store */
    WATCH_INTERVAL_MS = 100,
};

enum ending {
    ENDING_CRASH, /* also while the worker has not said */
    ENDING_DONE,
    ENDING_FAILURE,
    ENDING_LOST, /* the store says why */
    ENDING_KILLED
};

/* In memory that both processes share. */
struct channel {
    atomic_bool is_interrupted;
    bool has_begun; /* some worker has recorded the starting tables */
    enum ending ending;
    struct error error;
};

struct supervisor {
    const struct tuning *tuning;
    const struct store *store;
    struct channel *channel;
    sigset_t signals;
    double deadline;
    int interruption;
};

static double now(void) {
    return (double)clock_ns() / NS_PER_S;
}

static bool begin_run(struct lab *lab, bool keeps_start, struct error *error) {
    json_t *start = keeps_start ? json_incref(lab->evidence->start) : NULL;
    bool ok = (start || start_read(lab->tuning->tables_dir, lab->tuning->site_dir, lab->tester->device,
                                   &start, error)) &&
              lab->tester->begin(lab->tester, start, error) &&
              store_append(lab->store, record_run(lab->tester->device, start), lab->evidence, error);
    json_decref(start);
    return ok;
}

static enum ending work(const struct supervisor *supervisor, struct evidence *evidence) {
    const struct tuning *tuning = supervisor->tuning;
    struct channel *channel = supervisor->channel;
    struct lab lab = {.tuning = tuning,
                      .store = supervisor->store,
                      .evidence = evidence,
                      .is_interrupted = &channel->is_interrupted};
    if (!store_read(lab.store->path, evidence, &channel->error) ||
        !tuning->open_tester(tuning->tester_options, &lab.tester, &channel->error))
        return ENDING_FAILURE;
    lab.deadline = lab_now(&lab) + supervisor->deadline - now();
    if (begin_run(&lab, tuning->keeps_start || channel->has_begun, &lab.error)) {
        channel->has_begun = true;
        lab_add_steps(&lab);
        search_run(&lab);
    }
    free(lab.verified.items);
    lab.tester->close(lab.tester);
    channel->error = lab.error;
    return lab.error.status != KILN_OK ? ENDING_FAILURE : lab.is_lost ? ENDING_LOST : ENDING_DONE;
}

static _Noreturn void be_worker(const struct supervisor *supervisor) {
    struct evidence evidence;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    evidence_init(&evidence);
    supervisor->channel->ending = work(supervisor, &evidence);
    _exit(EXIT_SUCCESS);
}

/* Whether it is the second interruption. */
static bool take_signal(struct supervisor *supervisor, int wait_ms) {
    int taken = sigtimedwait(&supervisor->signals, NULL, &(struct timespec){0, wait_ms * NS_PER_MS});
    if (taken <= 0 || taken == SIGCHLD)
        return false;
    supervisor->interruption = taken;
    return atomic_exchange(&supervisor->channel->is_interrupted, true);
}

/* Waits for the worker to end, or ends it. `how` describes a crash. */
static enum ending watch(struct supervisor *supervisor, pid_t worker, struct error *how) {
    int64_t size = -1;
    double heard = 0;
    int status = 0;
    while (waitpid(worker, &status, WNOHANG) == 0) {
        bool is_urgent =
            take_signal(supervisor, WATCH_INTERVAL_MS) || now() > supervisor->deadline + BUDGET_GRACE;
        if (store_size(supervisor->store) != size) {
            size = store_size(supervisor->store);
            heard = now();
        }
        if (is_urgent || now() - heard > supervisor->tuning->silence_limit) {
            kill(worker, SIGKILL);
            waitpid(worker, &status, 0);
            error_set(how, KILN_TIMEOUT, "it hung for %g s", supervisor->tuning->silence_limit);
            return is_urgent ? ENDING_KILLED : ENDING_CRASH;
        }
    }
    child_describe_end(status, how);
    return supervisor->channel->ending;
}

static bool run_workers(struct supervisor *supervisor, struct error *error) {
    FILE *progress = supervisor->tuning->progress;
    for (int crashes = 1, barren = 0;; crashes++) {
        int64_t size = store_size(supervisor->store);
        supervisor->channel->ending = ENDING_CRASH;
        pid_t worker = child_fork(error);
        if (worker < 0)
            return false;
        if (worker == 0)
            be_worker(supervisor);
        struct error how;
        enum ending ending = watch(supervisor, worker, &how);
        *error = supervisor->channel->error;
        if (ending == ENDING_DONE || ending == ENDING_FAILURE)
            return ending == ENDING_DONE;
        bool has_grown = store_size(supervisor->store) > size;
        if (has_grown && ending != ENDING_LOST &&
            !store_append(supervisor->store,
                          ending == ENDING_KILLED ? record_withdrawal() : record_crash(how.message), NULL,
                          error))
            return false;
        if (ending == ENDING_KILLED || supervisor->interruption || now() >= supervisor->deadline)
            return true;
        const char *cause = ending == ENDING_LOST ? "the device was lost" : how.message;
        barren += !has_grown;
        if (crashes == MOST_CRASHES || barren == MOST_BARREN_CRASHES)
            return fail(error, KILN_DEVICE_ERROR, "measuring failed %d times, and the last time %s", crashes,
                        cause);
        if (progress)
            fprintf(progress, "\nA kernel failed: %s. Going on without it.\n", cause);
    }
}

bool tuning_measure(const struct tuning *tuning, const struct store *store, int *interruption,
                    struct error *error) {
    struct supervisor supervisor = {
        .tuning = tuning, .store = store, .deadline = tuning->budget > 0 ? now() + tuning->budget : INFINITY};
    supervisor.channel =
        mmap(NULL, sizeof(struct channel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (supervisor.channel == MAP_FAILED)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for tuning");
    /* A signal that was to be ignored, as under nohup, stays so. The worker leaves the others blocked. */
    sigset_t before;
    sigemptyset(&supervisor.signals);
    signal(SIGCHLD, SIG_DFL);
    for (const int *each = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGCHLD, 0}; *each; each++) {
        struct sigaction action;
        if (sigaction(*each, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&supervisor.signals, *each);
    }
    sigprocmask(SIG_BLOCK, &supervisor.signals, &before);
    bool ok = run_workers(&supervisor, error);
    take_signal(&supervisor, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    munmap(supervisor.channel, sizeof(struct channel));
    *interruption = supervisor.interruption;
    return ok;
}
