#include "server/dispatch/runner.h"

#include "protocol/clock.h"

#define PINNED_BYTES ((size_t)RUNNER_PINNED_SLOTS * STAGING_PIECE_BYTES)

static struct flight *flight_at(struct runner *runner, uint64_t position) {
    return &runner->flights[position % RUNNER_FLIGHTS];
}

static bool request_yield(struct runner *runner, struct error *error) {
    runner->yielding = true;
    return runner->queue->ops->request_yield(runner->queue, error);
}

/* This thread waits for a variant's trial, and a persistent kernel leaves the trial no place to run. */
static void make_room_for_trial(void *context) {
    struct runner *runner = context;
    if (runner_busy(runner) && !runner->yielding && !request_yield(runner, &(struct error){0}))
        runner->resources->device_suspect = true;
}

bool runner_open(struct runner *runner, struct resources *resources, struct error *error) {
    struct device *device = resources->store.device;
    void *pinned = NULL;
    *runner = (struct runner){.resources = resources};
    scheduler_init(&runner->scheduler, (int64_t)resources->config->slice_us * NS_PER_US);
    if (resources->stages && !device->ops->reserve_pinned(device, PINNED_BYTES, &pinned, error))
        return false;
    runner->pinned = pinned;
    engine_before_trials(resources->engine, make_room_for_trial, runner);
    if (device->ops->create_queue(device, &runner->queue, error))
        return true;
    runner->queue = NULL;
    runner_close(runner);
    return false;
}

static void become_idle(struct runner *runner) {
    runner->turns = 0;
    runner->running = NULL;
    allocator_set_busy(runner->resources->store.allocator, false);
}

static void withdraw_all(struct runner *runner) {
    for (; runner_busy(runner); runner->first++) {
        struct flight *flight = flight_at(runner, runner->first);
        lane_flight_withdrawn(flight->lane, flight->job, flight->first_step);
    }
    become_idle(runner);
}

void runner_close(struct runner *runner) {
    struct device *device = runner->resources->store.device;
    engine_before_trials(runner->resources->engine, NULL, NULL);
    if (runner->queue)
        runner->queue->ops->destroy(runner->queue);
    if (runner->pinned)
        device->ops->release_pinned(device, runner->pinned, PINNED_BYTES);
    runner->queue = NULL;
    runner->pinned = NULL;
    withdraw_all(runner);
}

static bool enqueue(struct runner *runner, struct flight *flight, struct error *error) {
    struct queue *queue = runner->queue;
    struct recipe *recipe = flight->job->recipe;
    const struct step *step = &flight->step;
    if (step->launch)
        return plan_launch_segment(&recipe->plan, flight->first_step - recipe->upload_count, queue,
                                   recipe->arena->address, flight->job->stopped_step == flight->first_step,
                                   &flight->ticket, error);
    flight->pinned = runner->pinned + runner->copies % RUNNER_PINNED_SLOTS * STAGING_PIECE_BYTES;
    if (step->direction == COPY_TO_DEVICE)
        staging_gather(recipe->staging, step->piece, flight->pinned);
    if (!queue->ops->copy(queue, step->direction, recipe->staging->address + step->piece.offset,
                          flight->pinned, step->piece.size, &flight->ticket, error))
        return false;
    runner->copies++;
    return true;
}

/* A step that the queue refuses fails its job alone. */
static void issue_step(struct runner *runner, struct lane *lane, struct job *job, struct turn *turn) {
    const struct recipe *recipe = job->recipe;
    struct flight *flight = flight_at(runner, runner->end);
    struct error cause;
    *flight = (struct flight){.lane = lane,
                              .job = job,
                              .step = recipe_step(recipe, job->next_step),
                              .first_step = job->next_step,
                              .ticket = runner->last_ticket};
    if (!enqueue(runner, flight, &cause))
        job->error = cause;
    if (flight->ticket == runner->last_ticket)
        return;
    flight->end_step = flight->first_step + (flight->ticket - runner->last_ticket);
    runner->last_ticket = flight->ticket;
    runner->end++;
    lane_flight_issued(lane, job, flight->end_step, recipe->staging != NULL);
    turn->steps++;
    if (flight->step.launch) {
        struct op_cost cost = recipe_cost(recipe, flight->first_step - recipe->upload_count,
                                          flight->end_step - recipe->upload_count);
        turn->flops += cost.flops;
        turn->bytes += cost.bytes;
    } else {
        turn->copies++;
    }
}

/* A client submits faster than kernels launch, so its next job has often arrived by now. */
static struct job *next_job(struct lane *lane) {
    struct job *job = lane_next_job(lane);
    return job || !lane_admit(lane) ? job : lane_next_job(lane);
}

static bool take_turn(struct runner *runner, struct lane *lane, struct error *error) {
    struct turn turn = {0};
    for (struct job *job; scheduler_turn_has_room(&turn) && (job = next_job(lane));)
        issue_step(runner, lane, job, &turn);
    if (turn.steps == 0)
        return true;
    flight_at(runner, runner->end - 1)->ends_turn = true;
    runner->turns++;
    allocator_set_busy(runner->resources->store.allocator, true);
    if (lane_next_job(lane))
        scheduler_add(&runner->scheduler, &lane->contender);
    return runner->queue->ops->flush(runner->queue, error);
}

static void land_first(struct runner *runner) {
    struct flight *flight = flight_at(runner, runner->first++);
    if (!flight->step.launch && flight->step.direction == COPY_TO_HOST)
        staging_scatter(flight->job->recipe->staging, flight->step.piece, flight->pinned);
    lane_flight_done(flight->lane, flight->job);
    runner->turns -= flight->ends_turn;
    if (flight->lane != runner->running)
        runner->running = NULL;
}

/* The lane that stopped goes to the end of the line, and those that were queued behind it to the front. */
static void take_back(struct runner *runner, const struct queue_progress *progress) {
    const struct index_fault *fault = &progress->fault;
    struct flight *stopped = flight_at(runner, runner->first);
    stopped->first_step = stopped->end_step - (stopped->ticket - progress->finished);
    if (fault->operand == INDEX_NONE) {
        stopped->job->stopped_step = stopped->first_step;
        stats_count(&runner->resources->stats.yields);
    } else {
        const struct recipe *recipe = stopped->job->recipe;
        recipe_explain(recipe, stopped->first_step - recipe->upload_count, fault, &stopped->job->error);
    }
    scheduler_remove(&runner->scheduler, &stopped->lane->contender);
    for (uint64_t position = runner->end; position != runner->first; position--) {
        struct lane *lane = flight_at(runner, position - 1)->lane;
        if (lane != stopped->lane)
            scheduler_put_back(&runner->scheduler, &lane->contender);
    }
    withdraw_all(runner);
}

static bool collect(struct runner *runner, bool *moved, struct error *error) {
    struct queue_progress progress;
    if (!runner->queue->ops->poll(runner->queue, &progress, error))
        return false;
    uint64_t first = runner->first;
    while (runner_busy(runner) && flight_at(runner, runner->first)->ticket <= progress.finished)
        land_first(runner);
    if (progress.stopped && runner_busy(runner))
        take_back(runner, &progress);
    *moved |= runner->first != first;
    if (runner_busy(runner))
        return true;
    become_idle(runner);
    bool must_reopen = runner->yielding || progress.stopped;
    runner->yielding = false;
    return !must_reopen || runner->queue->ops->reopen(runner->queue, error);
}

static bool wants_yield(struct runner *runner, int64_t now) {
    struct lane *lane = flight_at(runner, runner->first)->lane;
    if (lane != runner->running) {
        runner->running = lane;
        runner->running_since = now;
    }
    bool rival_queued = (uint64_t)lane->flights < runner->end - runner->first;
    return lane_wants_stop(lane) || scheduler_should_yield(&runner->scheduler, &lane->contender,
                                                           now - runner->running_since, rival_queued);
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
    struct contender *next = runner->yielding ? NULL : scheduler_next(&runner->scheduler, runner->turns);
    if (next) {
        *moved = true;
        if (!take_turn(runner, next->owner, error))
            return false;
    }
    if (!runner_busy(runner))
        return true;
    if (!runner->yielding && wants_yield(runner, now)) {
        *moved = true;
        if (!request_yield(runner, error))
            return false;
    }
    return collect(runner, moved, error);
}
