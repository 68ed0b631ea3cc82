#include "server/dispatch/runner.h"

#include "protocol/clock.h"

#define PINNED_BYTES ((size_t)PINNED_SLOTS * STAGING_PIECE_BYTES)

static bool request_yield(struct runner *runner, struct error *error) {
    runner->yielding = true;
    return runner->flights.queue->ops->request_yield(runner->flights.queue, error);
}

void runner_interrupt(void *context) {
    struct runner *runner = context;
    if (runner_busy(runner) && !runner->yielding && !request_yield(runner, &(struct error){0}))
        runner->resources->device_suspect = true;
}

static struct scheduler_options options_of(const struct config *config) {
    return (struct scheduler_options){.slice_ns = (int64_t)config->slice_us * NS_PER_US,
                                      .merge_wait_ns = (int64_t)config->merge_wait_us * NS_PER_US,
                                      .floor_percent = (int)config->floor_percent,
                                      .merge_quorum = (int)config->merge_quorum};
}

void runner_configure(struct runner *runner) {
    const struct scheduler_options options = options_of(runner->resources->config);
    scheduler_configure(&runner->scheduler, &options);
}

bool runner_open(struct runner *runner, struct resources *resources, struct error *error) {
    const struct scheduler_options options = options_of(resources->config);
    struct device *device = resources->store.device;
    void *pinned = NULL;
    *runner = (struct runner){.resources = resources};
    scheduler_init(&runner->scheduler, &options);
    if (resources->stages && !device->ops->reserve_pinned(device, PINNED_BYTES, &pinned, error))
        return false;
    runner->flights.pinned = pinned;
    /* This thread waits for a variant's trial, and a persistent kernel leaves the trial no place to run. */
    engine_before_trials(resources->engine, runner_interrupt, runner);
    if (device->ops->create_queue(device, &runner->flights.queue, error))
        return true;
    runner->flights.queue = NULL;
    runner_close(runner);
    return false;
}

static void take_back(struct runner *runner) {
    if (runner_busy(runner))
        scheduler_turn_stopped(&runner->scheduler, clock_ns());
    flights_withdraw_all(&runner->flights);
}

void runner_close(struct runner *runner) {
    struct device *device = runner->resources->store.device;
    struct flights *flights = &runner->flights;
    engine_before_trials(runner->resources->engine, NULL, NULL);
    if (flights->queue)
        flights->queue->ops->destroy(flights->queue);
    if (flights->pinned)
        device->ops->release_pinned(device, flights->pinned, PINNED_BYTES);
    flights->queue = NULL;
    flights->pinned = NULL;
    take_back(runner);
    allocator_set_busy(runner->resources->store.allocator, false);
}

/* 0 unless the job may still join a pass. */
static uintptr_t merge_key(const struct lane *lane, const struct job *job) {
    bool begun = job->next_step > 0 || job->stopped_step != NO_STEP || lane->step_job == job->number;
    return begun || job->goes_solo ? 0 : (uintptr_t)job->recipe->offer.blueprint;
}

/* To join a pass, a job waits until its lane is empty. That is not worth it without company. */
static bool may_follow(struct runner *runner, struct lane *lane, const struct job *job, int64_t now) {
    uintptr_t key = merge_key(lane, job);
    return !key || (!job->recipe->offer.needs_pass &&
                    !gathering_has_company(&runner->scheduler.gatherings, &lane->contender, key, now));
}

static void offer_convoy(struct runner *runner, struct lane *lane, int64_t now) {
    struct convoy *convoy = lane->convoy;
    if (convoy->members[0].lane != lane)
        return;
    if (!convoy_end_if_over(convoy) && convoy_has_launches_left(convoy))
        scheduler_offer(&runner->scheduler, &lane->contender, 0, 0, now);
    else
        scheduler_withdraw(&lane->contender);
}

void runner_offer(struct runner *runner, struct lane *lane, int64_t now) {
    if (lane->convoy) {
        offer_convoy(runner, lane, now);
        return;
    }
    if (lane->step_job && (lane->completed >= lane->step_job || lane->ended)) {
        lane->step_job = 0;
        scheduler_end_step(&runner->scheduler, &lane->contender, now);
    }
    const struct job *job = lane_next_job(lane);
    if (job && job->number == lane->completed + 1)
        scheduler_offer(&runner->scheduler, &lane->contender, merge_key(lane, job), job->recipe->offer.rows,
                        now);
    else if (job && may_follow(runner, lane, job, now))
        scheduler_offer(&runner->scheduler, &lane->contender, 0, 0, now);
    else
        scheduler_withdraw(&lane->contender);
}

/* Settles how the lane's next job runs. Returns the lane that has the turn, which may be the leader of its
 * pass, or NULL if the pass is not ready. */
static struct lane *begin_step(struct runner *runner, struct lane *lane, const struct job *job) {
    struct scheduler *scheduler = &runner->scheduler;
    struct contender *company[GATHERING_MAX_ROWS];
    int count = gathering_list(&lane->contender, company);
    if (count == 1 && !job->recipe->offer.needs_pass) {
        lane->step_job = job->number;
        scheduler_board(scheduler, &lane->contender, &lane->contender);
        return lane;
    }
    const struct convoy *convoy = convoy_form(scheduler, company, count);
    if (!convoy)
        scheduler_charge_delay(scheduler, &lane->contender, clock_ns() - scheduler->now);
    return convoy ? convoy->members[0].lane : NULL;
}

/* A client submits faster than kernels launch, so its next job has often arrived by now. */
static struct job *next_job(struct runner *runner, struct lane *lane) {
    struct job *job = lane_next_job(lane);
    job = job || lane->planning || !lane_admit(lane) ? job : lane_next_job(lane);
    return job && may_follow(runner, lane, job, runner->scheduler.now) ? job : NULL;
}

static void fill_turn(struct runner *runner, struct lane *lane, struct turn *turn) {
    if (lane->convoy) {
        while (scheduler_turn_has_room(turn) && convoy_has_launches_left(lane->convoy))
            flights_issue_convoy(&runner->flights, lane->convoy, turn);
        return;
    }
    for (struct job *job; scheduler_turn_has_room(turn) && (job = next_job(runner, lane));)
        flights_issue_job(&runner->flights, lane, job, turn);
}

static bool take_turn(struct runner *runner, struct lane *lane, struct error *error) {
    struct flights *flights = &runner->flights;
    struct turn turn = {0};
    const struct job *job = lane->convoy ? NULL : lane_next_job(lane);
    if (job && job->number == lane->completed + 1 && merge_key(lane, job))
        lane = begin_step(runner, lane, job);
    /* Planning a pass may have run a trial. */
    if (lane && !runner->yielding)
        fill_turn(runner, lane, &turn);
    if (turn.flights == 0)
        return true;
    flight_at(flights, flights->end - 1)->ends_turn = true;
    bool flushed = flights->queue->ops->flush(flights->queue, error);
    scheduler_turn_queued(&runner->scheduler, &lane->contender, &turn);
    allocator_set_busy(runner->resources->store.allocator, true);
    return flushed;
}

/* A pass is charged before it ends and lets its riders go. A lone client hears before the books are done. */
static void land_first(struct runner *runner) {
    const struct flight *flight = flight_at(&runner->flights, runner->flights.first);
    bool is_last = !flight->convoy && runner->flights.first + 1 == runner->flights.end;
    if (is_last) {
        flights_land_first(&runner->flights);
        lane_hurry(flight->lane);
    }
    if (flight->ends_turn)
        scheduler_turn_ended(&runner->scheduler, clock_ns());
    if (!is_last)
        flights_land_first(&runner->flights);
}

static bool collect(struct runner *runner, bool *moved, struct error *error) {
    struct flights *flights = &runner->flights;
    struct queue_progress progress;
    if (!flights->queue->ops->poll(flights->queue, &progress, error))
        return false;
    uint64_t first = flights->first;
    flights_count_time(flights, &progress);
    while (runner_busy(runner) && flight_at(flights, flights->first)->ticket <= progress.finished)
        land_first(runner);
    if (progress.stopped && runner_busy(runner)) {
        if (progress.fault.operand == INDEX_NONE)
            stats_count(&runner->resources->stats.yields);
        flights_note_stop(flights, &progress);
        take_back(runner);
    }
    *moved |= flights->first != first;
    if (runner_busy(runner))
        return true;
    allocator_set_busy(runner->resources->store.allocator, false);
    bool must_reopen = runner->yielding || progress.stopped;
    runner->yielding = false;
    return !must_reopen || flights->queue->ops->reopen(flights->queue, error);
}

static bool wants_yield(struct runner *runner) {
    return runner_busy(runner) && !runner->yielding &&
           (flight_is_unwanted(flight_at(&runner->flights, runner->flights.first)) ||
            scheduler_should_yield(&runner->scheduler));
}

/* A fault outside the queue never shows in a poll, but after one the simplest read fails too. */
static bool device_answers(struct resources *resources, struct error *error) {
    struct buffer *probe = NULL;
    char byte;
    resources->device_suspect = false;
    bool answered = buffer_allocate(&resources->store, BUFFER_SCRATCH, 1, &probe, error) &&
                    buffer_read(probe, 0, &byte, 1, error);
    buffer_drop(probe);
    return answered || error->status != KILN_DEVICE_ERROR;
}

bool runner_advance(struct runner *runner, int64_t now, bool *moved, struct error *error) {
    if (runner->resources->device_suspect && !device_answers(runner->resources, error))
        return false;
    scheduler_tick(&runner->scheduler, now);
    if (wants_yield(runner)) {
        *moved = true;
        if (!request_yield(runner, error))
            return false;
    }
    struct contender *next = runner->yielding ? NULL : scheduler_next(&runner->scheduler);
    if (next) {
        *moved = true;
        if (!take_turn(runner, next->owner, error))
            return false;
    }
    return !runner_busy(runner) || collect(runner, moved, error);
}
