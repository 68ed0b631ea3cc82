#include "tests/chaos/storm.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/chaos/rounds.h"

/* For one result or round: it only ends a hang. Under TSan, one job can wait a minute for the device. */
#ifdef __SANITIZE_THREAD__
#define PATIENCE_NS (1200 * NS_PER_S)
#else
#define PATIENCE_NS (120 * NS_PER_S)
#endif

enum {
    TICK_US = 10000,
    LONGEST_STOP_MS = 300,
    ROUNDS_PER_STRIKE = 2
};

static const struct role ROLES[] = {
    {"steady", do_any_work, 64, .is_honest = true},
    {"mortal", do_any_work, 6, .is_honest = true, .is_target = true},
    {"administrator", administer, 1, .is_honest = true},
    {"prowler", inspect_fresh_memory, 1, .is_target = true},
    {"scribbler", scribble, 2, .is_target = true},
    {"rewriter", rewrite_indices, 2, .is_target = true},
    {"decode rewriter", rewrite_decode_indices, 2, .is_target = true},
    {"guesser", guess_handles, 1, .is_target = true, .tenant = "outsider"},
    {"forker", fork_midway, 1, .is_target = true},
    {"canceller", cancel, 2, .is_target = true},
    {"releaser", release_early, 1, .is_target = true},
    {"evictee", get_evicted, 1, .is_target = true},
    {"deaf", never_listen, 1, .is_target = true},
    {"glutton", exhaust_quota, 1, .is_target = true, .tenant = "poor"},
};

struct process {
    struct actor actor;
    pid_t pid; /* 0 once it has ended */
    bool was_killed;
    int64_t stopped_until; /* 0 while it runs */
    uint64_t rounds, results;
    int64_t last_progress;
};

struct storm {
    struct kilnd *daemon;
    uint64_t random, next_strike; /* in rounds */
    struct storm_totals *totals;
    int count;
    struct process processes[MOST_ACTORS];
};

static pid_t start_actor(struct actor actor, bool once) {
    fflush(stdout);
    pid_t pid = fork();
    ck_assert_int_ge(pid, 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    actor_become(&actor);
    do {
        actor.role->round(&actor);
        board->rounds[actor.index]++;
    } while (!once && !board->ending);
    _exit(0);
}

bool storm_prepare(struct kilnd *daemon, uint64_t seed) {
    static const struct role REHEARSAL = {"rehearsal", rehearse, .is_honest = true};
    return wait_for_exit(start_actor((struct actor){&REHEARSAL, daemon, 0, seed}, true)) == 0;
}

static void start(struct storm *storm, struct process *process) {
    process->actor.random = random_bits(&storm->random);
    process->was_killed = false;
    process->stopped_until = 0;
    process->pid = start_actor(process->actor, false);
}

static void report(const struct process *process, const char *what, int number) {
    if (!atomic_exchange(&board->failed, true))
        fprintf(stderr, "FAILED: actor %d (%s) %s %d\n", process->actor.index, process->actor.role->name,
                what, number);
}

static void note_end(struct storm *storm, pid_t pid, int status) {
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (pid == storm->daemon->pid) {
        fprintf(stderr, "FAILED: the daemon ended with %d\n", code);
        storm->daemon->pid = 0;
        board->failed = true;
    }
    for (struct process *process = storm->processes; process < storm->processes + storm->count; process++) {
        if (process->pid != pid)
            continue;
        process->pid = 0;
        if (code != 0 && !(process->was_killed && code == 128 + SIGKILL))
            report(process, "ended with", code);
        else if (!board->ending)
            start(storm, process);
    }
}

/* Strikes keep pace with the rounds and not with the clock, so that a slow daemon's targets still get work
 * done. */
static void strike(struct storm *storm, int64_t now) {
    storm->next_strike = storm->totals->rounds + ROUNDS_PER_STRIKE;
    struct process *process = &storm->processes[random_between(&storm->random, 0, storm->count - 1)];
    if (!process->actor.role->is_target || !process->pid || process->was_killed || !process->rounds)
        return;
    if (random_bits(&storm->random) % 2) {
        process->was_killed = kill(process->pid, SIGKILL) == 0;
        storm->totals->kills++;
    } else if (!process->stopped_until) {
        process->stopped_until = now + random_between(&storm->random, 1, LONGEST_STOP_MS) * NS_PER_MS;
        kill(process->pid, SIGSTOP);
        storm->totals->stops++;
    }
}

static void tend(struct storm *storm, struct process *process, int64_t now) {
    uint64_t rounds = board->rounds[process->actor.index], results = board->results[process->actor.index];
    if (process->pid && process->stopped_until && now >= process->stopped_until) {
        kill(process->pid, SIGCONT);
        process->stopped_until = 0;
    }
    if (rounds > process->rounds || results > process->results || process->was_killed)
        process->last_progress = now;
    storm->totals->rounds += rounds - process->rounds;
    storm->totals->results += results - process->results;
    process->rounds = rounds;
    process->results = results;
    if (process->pid && now - process->last_progress > PATIENCE_NS)
        report(process, "has made no progress; seconds waited:", (int)(PATIENCE_NS / NS_PER_S));
    if (process->pid && board->failed)
        process->was_killed = kill(process->pid, SIGKILL) == 0;
}

/* Whether any actor is left. */
static bool tick(struct storm *storm, bool time_is_up) {
    int64_t now = clock_ns();
    bool any_left = false, all_served = true;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        note_end(storm, pid, status);
    for (int i = 0; i < storm->count; i++) {
        tend(storm, &storm->processes[i], now);
        any_left |= storm->processes[i].pid != 0;
        all_served &= storm->processes[i].rounds > 0;
    }
    if (board->failed || (time_is_up && all_served && storm->totals->kills && storm->totals->stops))
        board->ending = true;
    else if (storm->totals->rounds >= storm->next_strike)
        strike(storm, now);
    return any_left;
}

bool storm_run(struct kilnd *daemon, uint64_t seed, int64_t duration_ns, struct storm_totals *totals) {
    struct storm storm = {daemon, seed, .totals = totals};
    int64_t began = clock_ns();
    *totals = (struct storm_totals){0};
    board->ending = false;
    for (const struct role *role = ROLES; role < ROLES + COUNT(ROLES); role++) {
        for (int i = 0; i < role->count; i++, storm.count++) {
            storm.processes[storm.count] =
                (struct process){{role, daemon, .index = storm.count}, .last_progress = began};
            board->rounds[storm.count] = board->results[storm.count] = 0;
            start(&storm, &storm.processes[storm.count]);
        }
    }
    while (tick(&storm, clock_ns() - began >= duration_ns))
        usleep(TICK_US);
    return !board->failed;
}
