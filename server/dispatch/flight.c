#include "server/dispatch/flight.h"

#include "server/dispatch/books.h"
#include "server/dispatch/verdict.h"

static struct flight *start(struct flights *flights, size_t first_step) {
    struct flight *flight = flight_at(flights, flights->end);
    *flight = (struct flight){.first_step = first_step,
                              .ticket = flights->last_ticket,
                              .seconds = census_estimate((struct op_cost){0})};
    return flight;
}

/* Steps take consecutive tickets, which tells how many of them the queue has taken. */
static bool took_off(struct flights *flights, struct flight *flight, struct turn *turn) {
    if (flight->ticket == flights->last_ticket)
        return false;
    flight->end_step = flight->first_step + (flight->ticket - flights->last_ticket);
    flights->last_ticket = flight->ticket;
    if (flights->end++ == flights->first)
        flights->turn_began = flights->counted_until = clock_ns();
    turn->flights++;
    return true;
}

static void add_cost(struct turn *turn, struct flight *flight, struct op_cost cost) {
    flight->seconds = census_estimate(cost);
    turn->flops += cost.flops;
    turn->bytes += cost.bytes;
}

static bool enqueue_copy(struct flights *flights, struct flight *flight, struct error *error) {
    const struct staging *staging = flight->job->recipe->staging;
    const struct step *step = &flight->step;
    flight->pinned = flights->pinned + flights->copies % PINNED_SLOTS * STAGING_PIECE_BYTES;
    if (step->direction == COPY_TO_DEVICE)
        staging_gather(staging, step->piece, flight->pinned);
    if (!flights->queue->ops->copy(flights->queue, step->direction, staging->address + step->piece.offset,
                                   flight->pinned, step->piece.size, &flight->ticket, error))
        return false;
    flights->copies++;
    return true;
}

void flights_issue_job(struct flights *flights, struct lane *lane, struct job *job, struct turn *turn) {
    struct recipe *recipe = job->recipe;
    struct flight *flight = start(flights, job->next_step);
    size_t launch = job->next_step - recipe->upload_count;
    struct error cause;
    flight->lane = lane;
    flight->job = job;
    flight->step = recipe_step(recipe, job->next_step);
    if (flight->step.launch
            ? !plan_launch_segment(&recipe->plan, launch, flights->queue, recipe->arena->address,
                                   job->stopped_step == job->next_step, &flight->ticket, &cause)
            : !enqueue_copy(flights, flight, &cause))
        job->error = cause;
    if (!took_off(flights, flight, turn))
        return;
    lane_flight_issued(lane, job, flight->end_step, recipe->staging != NULL);
    turn->is_step = recipe->plan.segment_count > 0;
    turn->unfinished = job->next_step < recipe->step_count;
    if (flight->step.launch)
        add_cost(turn, flight, recipe_cost(recipe, launch, flight->end_step - recipe->upload_count));
    else
        turn->copies++;
}

void flights_issue_convoy(struct flights *flights, struct convoy *convoy, struct turn *turn) {
    struct flight *flight = start(flights, convoy->next_launch);
    struct error cause;
    flight->convoy = convoy;
    if (!pass_launch_segment(convoy->pass, convoy->next_launch, flights->queue,
                             convoy->stopped_launch == convoy->next_launch, &flight->ticket, &cause))
        convoy_fail(convoy, &cause);
    if (!took_off(flights, flight, turn))
        return;
    convoy->flights++;
    convoy->next_launch = flight->end_step;
    turn->is_step = true;
    turn->unfinished = convoy_has_launches_left(convoy);
    add_cost(turn, flight, pass_segment_cost(convoy->pass, flight->first_step));
}

bool flight_is_unwanted(const struct flight *flight) {
    return flight->convoy ? !convoy_is_wanted(flight->convoy) : lane_wants_stop(flight->lane);
}

static void spend(const struct flight *flight, double ns, bool has_ended) {
    const struct convoy *convoy = flight->convoy;
    if (convoy)
        tally_spend(pass_tally(convoy->pass), ns,
                    has_ended && flight->end_step == pass_launch_count(convoy->pass));
    else
        tally_spend(&flight->job->recipe->tally, flight->step.launch ? ns : 0,
                    has_ended && flight->end_step == flight->job->recipe->step_count);
}

void flights_count_time(struct flights *flights, const struct queue_progress *progress) {
    uint64_t ended = flights->first;
    while (ended != flights->end && flight_at(flights, ended)->ticket <= progress->finished)
        ended++;
    uint64_t end = ended + (progress->stopped && ended != flights->end);
    if (end == flights->first)
        return;
    int64_t now = clock_ns();
    double seconds = 0, ns = (double)(now - flights->counted_until);
    for (uint64_t at = flights->first; at != end; at++)
        seconds += flight_at(flights, at)->seconds;
    for (uint64_t at = flights->first; at != end; at++) {
        const struct flight *flight = flight_at(flights, at);
        double part = ns * flight->seconds / seconds;
        int64_t began = flights->counted_until;
        flights->counted_until = at + 1 == end ? now : began + (int64_t)part;
        spend(flight, part, at != ended);
        books_enter_flight(flight, began, flights->counted_until);
        if (!flight->ends_turn && at != ended)
            continue;
        books_enter_turn(flight, flights->turn_began, flights->counted_until,
                         at == ended && progress->fault.operand == INDEX_NONE);
        flights->turn_began = flights->counted_until;
    }
}

void flights_land_first(struct flights *flights) {
    struct flight *flight = flight_at(flights, flights->first++);
    if (flight->convoy) {
        flight->convoy->flights--;
        convoy_end_if_over(flight->convoy);
        return;
    }
    if (!flight->step.launch && flight->step.direction == COPY_TO_HOST)
        staging_scatter(flight->job->recipe->staging, flight->step.piece, flight->pinned);
    lane_flight_done(flight->lane, flight->job);
}

void flights_note_stop(struct flights *flights, const struct queue_progress *progress) {
    struct flight *flight = flight_at(flights, flights->first);
    size_t step = flight->first_step = flight->end_step - (flight->ticket - progress->finished);
    bool yielded = progress->fault.operand == INDEX_NONE;
    if (flight->convoy) {
        flight->convoy->stopped_launch = yielded ? step : NO_STEP;
        if (!yielded)
            pass_fault(flight->convoy->pass, step, &progress->fault);
    } else if (yielded) {
        flight->job->stopped_step = step;
    } else {
        const struct recipe *recipe = flight->job->recipe;
        recipe_explain(recipe, step - recipe->upload_count, &progress->fault, &flight->job->error);
    }
}

void flights_withdraw_all(struct flights *flights) {
    for (; flights->first != flights->end; flights->first++) {
        struct flight *flight = flight_at(flights, flights->first);
        struct convoy *convoy = flight->convoy;
        if (!convoy) {
            lane_flight_withdrawn(flight->lane, flight->job, flight->first_step);
            continue;
        }
        convoy->flights--;
        if (convoy->next_launch > flight->first_step)
            convoy->next_launch = flight->first_step;
    }
}
