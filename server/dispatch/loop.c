#include "server/dispatch/loop.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "kernels/core/arithmetic.h"
#include "protocol/clock.h"
#include "protocol/transport.h"
#include "server/dispatch/spin_advice.h"
#include "server/dispatch/verdict.h"
#include "server/recovery/restart.h"

/* While busy, how often the bells of sleeping lanes are checked: one system call, however many there are. */
#define BELL_CHECK_NS (50 * NS_PER_US)
/* How long after its last job an interactive lane is polled, since waking from a sleep can take 100 µs. */
#define ALERT_NS (20 * NS_PER_MS)

enum {
    EVENT_BATCH = 64
};

void loop_set_pace(struct dispatcher *dispatcher, const struct config *config) {
    dispatcher->spin_ns = (int64_t)config->spin_us * NS_PER_US;
    dispatcher->device_spin_ns = (int64_t)config->device_spin_us * NS_PER_US;
    dispatcher->nap_ns = (int64_t)config->nap_us * NS_PER_US;
    dispatcher->alert_ns = dispatcher->poll_does_work || !config->spin_us ? 0 : ALERT_NS;
}

bool loop_watch(struct dispatcher *dispatcher, int fd, struct lane *lane, struct error *error) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = lane};
    return epoll_ctl(dispatcher->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ||
           fail_errno(error, "cannot watch a descriptor");
}

void loop_wake(struct lane *lane) {
    struct dispatcher *dispatcher = lane->dispatcher;
    lane->last_moved = dispatcher->last_moved = dispatcher->now;
    if (lane->awake)
        return;
    lane->awake = true;
    dispatcher->sleepers--;
    dispatcher->awake_count++;
    LIST_INSERT_HEAD(&dispatcher->awake, lane, awake_link);
}

static void leave_the_awake(struct lane *lane) {
    lane->dispatcher->awake_count--;
    lane->dispatcher->spare_cores += lane->has_core;
    lane->has_core = false;
    LIST_REMOVE(lane, awake_link);
}

static void put_to_sleep(struct lane *lane) {
    lane->awake = false;
    leave_the_awake(lane);
    lane->dispatcher->sleepers++;
}

static void ignore_bell(struct lane *lane) {
    epoll_ctl(lane->dispatcher->epoll_fd, EPOLL_CTL_DEL, lane->bell_fd, NULL);
}

static void let_go(struct lane *lane) {
    ignore_bell(lane);
    lane_abandon_jobs(lane);
    scheduler_forget(&lane->dispatcher->runner.scheduler, &lane->contender);
    leave_the_awake(lane);
    LIST_REMOVE(lane, link);
    mailbox_post(lane->dispatcher->outbox, lane->departure.answer);
}

static void set_advice(struct lane *lane, uint32_t us) {
    if (lane->spin_advice_us != us)
        atomic_store_explicit(&lane->segment->spin_advice_us, us, memory_order_relaxed);
    lane->spin_advice_us = us;
}

static void advise_spin(struct dispatcher *dispatcher, struct lane *lane) {
    if (!lane->has_core && dispatcher->spare_cores > 0) {
        lane->has_core = true;
        dispatcher->spare_cores--;
    }
    if (!lane->convoy)
        lane->last_step_ns = lane->contender.step_ns;
    set_advice(lane,
               spin_advice_us(dispatcher->runner.resources->config, dispatcher->awake_count, lane->has_core,
                              larger(lane->contender.turn_ns, lane->contender.step_ns)));
}

/* Waking a crowd one by one would leave the device idle, so that is done while their pass still runs. */
static void rouse_if_due(const struct dispatcher *dispatcher, struct lane *lane) {
    if (!lane->convoy || lane->has_core || dispatcher->poll_does_work)
        return;
    uint32_t us =
        rousing_spin_us(dispatcher->runner.resources->config, lane->contender.step_ns, lane->last_step_ns);
    if (us <= lane->spin_advice_us)
        return;
    set_advice(lane, us);
    if (ring_must_wake_reader(&lane->completions))
        bell_ring(lane->bell_fd);
}

static bool may_sleep(struct dispatcher *dispatcher, struct lane *lane) {
    return dispatcher->now - lane->last_moved >= dispatcher->spin_ns &&
           (lane->contender.service_class != CLASS_INTERACTIVE ||
            dispatcher->now - lane->last_moved >= dispatcher->alert_ns) &&
           !scheduler_watches(&dispatcher->runner.scheduler, &lane->contender, dispatcher->now) &&
           lane_may_sleep(lane);
}

static void change_class(struct lane *lane) {
    if (lane->contender.turns > 0 || lane->convoy)
        return;
    shares_leave(&lane->contender);
    lane->contender.service_class = lane_class(lane);
    lane->changes_class = false;
}

static void serve(struct dispatcher *dispatcher, struct lane *lane) {
    if (dispatcher->fault.status != KILN_OK && !lane->ended)
        lane_abort(lane, &dispatcher->fault);
    lane->now = dispatcher->now;
    lane_judge(lane, dispatcher->now);
    bool moved = lane_complete(lane);
    moved |= lane_admit(lane);
    /* Waking its client or planning its job took time, which is not the others'. */
    if (moved && dispatcher->awake_count > 1)
        dispatcher->now = clock_ns();
    if (lane->changes_class)
        change_class(lane);
    runner_offer(&dispatcher->runner, lane, dispatcher->now);
    if (moved)
        advise_spin(dispatcher, lane);
    else
        rouse_if_due(dispatcher, lane);
    if (lane->awaited && (lane->completed >= lane->order.after || lane->ended)) {
        lane->awaited = false;
        mailbox_post(dispatcher->outbox, lane->order.answer);
    }
    if (lane->leaving && lane_is_at_rest(lane))
        let_go(lane);
    else if (moved)
        lane->last_moved = dispatcher->last_moved = dispatcher->now;
    else if (may_sleep(dispatcher, lane))
        put_to_sleep(lane);
}

/* A lane that sleeps has nothing left that it could run. */
static void check_drained(struct dispatcher *dispatcher) {
    for (struct lane *lane = LIST_FIRST(&dispatcher->awake); lane; lane = LIST_NEXT(lane, awake_link))
        if (!lane_drained(lane))
            return;
    dispatcher->draining = false;
    mailbox_post(dispatcher->outbox, dispatcher->drained);
}

static void advance_device(struct dispatcher *dispatcher) {
    struct error cause;
    bool moved = false;
    if (!runner_advance(&dispatcher->runner, dispatcher->now, &moved, &cause)) {
        error_set(&dispatcher->fault, KILN_DEVICE_ERROR, "the device was lost: %s", cause.message);
        if (restart_is_wanted())
            restart_or_exit(&dispatcher->fault);
        mailbox_post(dispatcher->outbox, dispatcher->lost);
        runner_close(&dispatcher->runner);
    }
    if (moved) {
        dispatcher->last_moved = dispatcher->now;
        atomic_store_explicit(&dispatcher->last_progress, dispatcher->now, memory_order_relaxed);
    }
}

static void answer_bells(struct dispatcher *dispatcher, int timeout_ms) {
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(dispatcher->epoll_fd, events, EVENT_BATCH, timeout_ms);
    dispatcher->last_bell_check = dispatcher->now = clock_ns();
    for (int i = 0; i < count; i++) {
        struct lane *lane = events[i].data.ptr;
        if (!lane) {
            mailbox_deliver(&dispatcher->inbox);
            continue;
        }
        if (!bell_clear(lane->bell_fd)) {
            ignore_bell(lane);
            lane_abort(lane, &(struct error){KILN_DISCONNECTED, "the client closed its bell"});
        }
        loop_wake(lane);
    }
}

/* With a wait for a pass, the CPU's cores are better left to the clients that it waits for. */
static bool may_nap(const struct dispatcher *dispatcher, int64_t quiet_ns) {
    if (dispatcher->poll_does_work)
        return !runner_busy(&dispatcher->runner) && quiet_ns > dispatcher->spin_ns;
    const struct scheduler *scheduler = &dispatcher->runner.scheduler;
    return quiet_ns > dispatcher->device_spin_ns && !scheduler_is_on_guard(scheduler) &&
           dispatcher->now - scheduler->class_seen[CLASS_INTERACTIVE] >= dispatcher->alert_ns;
}

static void rest(struct dispatcher *dispatcher) {
    bool computing = runner_busy(&dispatcher->runner) && dispatcher->poll_does_work;
    int64_t quiet_ns = dispatcher->now - dispatcher->last_moved;
    /* Just after a move a completion is likely due, so the bells wait for a lull if one comes soon. */
    int64_t bell_check_ns = quiet_ns > 0 ? BELL_CHECK_NS : 2 * BELL_CHECK_NS;
    if (LIST_EMPTY(&dispatcher->awake)) {
        answer_bells(dispatcher, -1);
    } else if (may_nap(dispatcher, quiet_ns)) {
        struct pollfd bells = {.fd = dispatcher->epoll_fd, .events = POLLIN};
        if (ppoll(&bells, 1, &(struct timespec){.tv_nsec = dispatcher->nap_ns}, NULL) > 0)
            answer_bells(dispatcher, 0);
    } else if (dispatcher->sleepers && dispatcher->now - dispatcher->last_bell_check >= bell_check_ns) {
        answer_bells(dispatcher, 0);
    } else if (mailbox_has_letters(&dispatcher->inbox)) {
        mailbox_deliver(&dispatcher->inbox);
    } else if (!computing && quiet_ns > 0) {
        spin_once(quiet_ns);
    }
}

void *loop_run(void *context) {
    struct dispatcher *dispatcher = context;
    prctl(PR_SET_NAME, "kiln-dispatch");
    prctl(PR_SET_TIMERSLACK, NS_PER_US); /* the default would double a nap */
    while (!dispatcher->stopping) {
        dispatcher->now = clock_ns();
        for (struct lane *lane = LIST_FIRST(&dispatcher->awake), *next; lane; lane = next) {
            next = LIST_NEXT(lane, awake_link);
            serve(dispatcher, lane);
        }
        if (dispatcher->fault.status == KILN_OK)
            advance_device(dispatcher);
        if (dispatcher->draining)
            check_drained(dispatcher);
        rest(dispatcher);
    }
    return NULL;
}
