#include "server/dispatch/dispatcher.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/host.h"
#include "protocol/clock.h"
#include "protocol/transport.h"
#include "server/dispatch/runner.h"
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

struct dispatcher {
    pthread_t thread;
    struct mailbox inbox, *outbox;
    int epoll_fd;
    struct runner runner;
    int64_t spin_ns, device_spin_ns, nap_ns, alert_ns;
    bool poll_does_work;
    LIST_HEAD(, lane) lanes, awake;
    size_t sleepers;
    int awake_count, spare_cores;
    int64_t now, last_moved, last_bell_check;
    _Atomic int64_t last_progress;
    bool stopping, draining;
    struct letter stop, drain, check, interruption, settings, *settled, *drained, *lost;
    struct table_offer {
        struct letter letter, *answer;
        struct table *table;
        struct error *error;
    } offer;
    struct error fault; /* KILN_OK until the device is lost */
};

static void wake(struct lane *lane) {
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
        wake(lane);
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

static void *run(void *context) {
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

static void destroy(struct dispatcher *dispatcher) {
    errands_close(dispatcher->runner.resources->errands);
    runner_close(&dispatcher->runner);
    mailbox_close(&dispatcher->inbox);
    close_fd(&dispatcher->epoll_fd);
    free(dispatcher);
}

static bool watch(struct dispatcher *dispatcher, int fd, struct lane *lane, struct error *error) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = lane};
    return epoll_ctl(dispatcher->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ||
           fail_errno(error, "cannot watch a descriptor");
}

static bool start_thread(struct dispatcher *dispatcher, struct error *error) {
    dispatcher->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (dispatcher->epoll_fd < 0)
        return fail_errno(error, "cannot create an epoll descriptor");
    if (!mailbox_open(&dispatcher->inbox, error) || !watch(dispatcher, dispatcher->inbox.fd, NULL, error))
        return false;
    errno = pthread_create(&dispatcher->thread, NULL, run, dispatcher);
    return errno == 0 || fail_errno(error, "cannot start the dispatcher's thread");
}

static void on_check(void *resources) {
    ((struct resources *)resources)->device_suspect = true;
}

static void set_pace(struct dispatcher *dispatcher, const struct config *config) {
    dispatcher->spin_ns = (int64_t)config->spin_us * NS_PER_US;
    dispatcher->device_spin_ns = (int64_t)config->device_spin_us * NS_PER_US;
    dispatcher->nap_ns = (int64_t)config->nap_us * NS_PER_US;
    dispatcher->alert_ns = dispatcher->poll_does_work || !config->spin_us ? 0 : ALERT_NS;
}

bool dispatcher_start(struct resources *resources, struct mailbox *outbox, struct letter *lost,
                      struct dispatcher **dispatcher, struct error *error) {
    const struct device_info *info = &resources->store.device->info;
    struct dispatcher *created = malloc(sizeof *created);
    if (!created)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the dispatcher");
    *created = (struct dispatcher){
        .inbox.fd = -1,
        .outbox = outbox,
        .epoll_fd = -1,
        .poll_does_work = info->poll_does_work,
        .spare_cores = spare_cores(info, host_threads()),
        .check = {.deliver = on_check, .context = resources},
        .interruption = {.deliver = runner_interrupt, .context = &created->runner},
        .lost = lost,
    };
    set_pace(created, resources->config);
    if (!runner_open(&created->runner, resources, error) || !start_thread(created, error)) {
        destroy(created);
        return false;
    }
    *dispatcher = created;
    return true;
}

const struct error *dispatcher_fault(const struct dispatcher *dispatcher) {
    return &dispatcher->fault;
}

struct mailbox *dispatcher_inbox(struct dispatcher *dispatcher) {
    return &dispatcher->inbox;
}

int64_t dispatcher_last_progress(const struct dispatcher *dispatcher) {
    return atomic_load_explicit(&dispatcher->last_progress, memory_order_relaxed);
}

void dispatcher_ask_to_yield(struct dispatcher *dispatcher) {
    mailbox_post(&dispatcher->inbox, &dispatcher->interruption);
}

/* Below, each call from the control thread follows what it does on the dispatcher's. */

static void call(struct dispatcher *dispatcher, struct letter *letter, void (*deliver)(void *),
                 void *context) {
    *letter = (struct letter){.deliver = deliver, .context = context};
    mailbox_post(&dispatcher->inbox, letter);
}

static void on_stop(void *context) {
    ((struct dispatcher *)context)->stopping = true;
}

void dispatcher_stop(struct dispatcher *dispatcher) {
    call(dispatcher, &dispatcher->stop, on_stop, dispatcher);
    pthread_join(dispatcher->thread, NULL);
    destroy(dispatcher);
}

void dispatcher_check_device(struct dispatcher *dispatcher) {
    mailbox_post(&dispatcher->inbox, &dispatcher->check);
}

static void on_attach(void *context) {
    struct lane *lane = context;
    struct error error;
    LIST_INSERT_HEAD(&lane->dispatcher->lanes, lane, link);
    lane->dispatcher->sleepers++;
    wake(lane);
    if (!watch(lane->dispatcher, lane->bell_fd, lane, &error))
        lane_abort(lane, &error);
}

void dispatcher_attach(struct dispatcher *dispatcher, struct lane *lane) {
    lane->dispatcher = dispatcher;
    lane->contender.account = &lane->tenant->account;
    lane->contender.weight = lane->tenant->weight;
    lane->contender.service_class = lane->service_class;
    lane->contender.owner = lane;
    call(dispatcher, &lane->arrival, on_attach, lane);
}

static void on_detach(void *context) {
    struct lane *lane = context;
    lane->ended = lane->leaving = true;
    wake(lane);
}

void dispatcher_detach(struct lane *lane, struct letter *answer) {
    lane->departure.answer = answer;
    call(lane->dispatcher, &lane->departure.letter, on_detach, lane);
}

static void on_await(void *context) {
    struct lane *lane = context;
    lane->awaited = true;
    wake(lane);
}

void dispatcher_await(struct lane *lane, uint64_t after, struct letter *answer) {
    lane->order = (struct lane_order){.after = after, .answer = answer};
    call(lane->dispatcher, &lane->order.letter, on_await, lane);
}

static void on_release(void *context) {
    struct lane *lane = context;
    lane_release(lane, lane->order.buffer, lane->order.after);
    mailbox_post(lane->dispatcher->outbox, lane->order.answer);
}

void dispatcher_release(struct lane *lane, struct buffer *buffer, uint64_t after, struct letter *answer) {
    lane->order = (struct lane_order){.after = after, .buffer = buffer, .answer = answer};
    call(lane->dispatcher, &lane->order.letter, on_release, lane);
}

static void on_table(void *context) {
    struct dispatcher *dispatcher = context;
    struct resources *resources = dispatcher->runner.resources;
    struct table_offer *offer = &dispatcher->offer;
    struct error cause = dispatcher->fault;
    bool taken = false;
    if (cause.status != KILN_OK || !engine_offer_table(resources->engine, offer->table, &taken, &cause)) {
        *offer->error = cause;
        resources->device_suspect |= cause.status == KILN_DEVICE_ERROR;
    } else if (!taken) {
        mailbox_post(&dispatcher->inbox, &offer->letter);
        return;
    }
    resources->reloads += taken;
    mailbox_post(dispatcher->outbox, offer->answer);
}

void dispatcher_take_table(struct dispatcher *dispatcher, struct table *table, struct error *error,
                           struct letter *answer) {
    dispatcher->offer = (struct table_offer){.answer = answer, .table = table, .error = error};
    call(dispatcher, &dispatcher->offer.letter, on_table, dispatcher);
}

static void on_settings(void *context) {
    struct dispatcher *dispatcher = context;
    struct resources *resources = dispatcher->runner.resources;
    set_pace(dispatcher, resources->config);
    runner_configure(&dispatcher->runner);
    resources->reloads++; /* cached plans were checked against the old limits */
    for (struct lane *lane = LIST_FIRST(&dispatcher->lanes); lane; lane = LIST_NEXT(lane, link)) {
        lane->contender.weight = lane->tenant->weight;
        lane->changes_class = lane->contender.service_class != lane_class(lane);
        if (lane->changes_class && lane->contender.turns > 0)
            runner_interrupt(&dispatcher->runner);
    }
    mailbox_post(dispatcher->outbox, dispatcher->settled);
}

void dispatcher_take_settings(struct dispatcher *dispatcher, struct letter *answer) {
    dispatcher->settled = answer;
    call(dispatcher, &dispatcher->settings, on_settings, dispatcher);
}

static void on_drain(void *context) {
    struct dispatcher *dispatcher = context;
    dispatcher->draining = true;
    for (struct lane *lane = LIST_FIRST(&dispatcher->lanes); lane; lane = LIST_NEXT(lane, link)) {
        lane_drain(lane);
        wake(lane);
    }
}

void dispatcher_drain(struct dispatcher *dispatcher, struct letter *answer) {
    dispatcher->drained = answer;
    call(dispatcher, &dispatcher->drain, on_drain, dispatcher);
}
