/* Each call from the control thread follows the function that does its work on the dispatcher's. */
#include "server/dispatch/dispatcher.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "kernels/cpu/host.h"
#include "protocol/transport.h"
#include "server/dispatch/loop.h"
#include "server/dispatch/spin_advice.h"

static void destroy(struct dispatcher *dispatcher) {
    errands_close(dispatcher->runner.resources->errands);
    runner_close(&dispatcher->runner);
    mailbox_close(&dispatcher->inbox);
    close_fd(&dispatcher->epoll_fd);
    free(dispatcher);
}

static bool start_thread(struct dispatcher *dispatcher, struct error *error) {
    dispatcher->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (dispatcher->epoll_fd < 0)
        return fail_errno(error, "cannot create an epoll descriptor");
    if (!mailbox_open(&dispatcher->inbox, error) ||
        !loop_watch(dispatcher, dispatcher->inbox.fd, NULL, error))
        return false;
    errno = pthread_create(&dispatcher->thread, NULL, loop_run, dispatcher);
    return errno == 0 || fail_errno(error, "cannot start the dispatcher's thread");
}

static void on_check(void *resources) {
    ((struct resources *)resources)->device_suspect = true;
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
    loop_set_pace(created, resources->config);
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
    loop_wake(lane);
    if (!loop_watch(lane->dispatcher, lane->bell_fd, lane, &error))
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
    loop_wake(lane);
}

void dispatcher_detach(struct lane *lane, struct letter *answer) {
    lane->departure.answer = answer;
    call(lane->dispatcher, &lane->departure.letter, on_detach, lane);
}

static void on_await(void *context) {
    struct lane *lane = context;
    lane->awaited = true;
    loop_wake(lane);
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
    loop_set_pace(dispatcher, resources->config);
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
        loop_wake(lane);
    }
}

void dispatcher_drain(struct dispatcher *dispatcher, struct letter *answer) {
    dispatcher->drained = answer;
    call(dispatcher, &dispatcher->drain, on_drain, dispatcher);
}
