/* Timing entrants in turn. A GPU always has the next lap queued, so a lap lasts from the moment that the host
 * sees the one before it end to the moment that it sees this one end. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/measure/parts.h"
#include "protocol/clock.h"

enum {
    MOST_GRAPH_CALLS = 512,
    MOST_CALLS = 1 << 16,
    PASSES = 3,          /* the last keeps doubtful samples too */
    DOUBT_NS = 3000,     /* that any sample may have, */
    DOUBT_FRACTION = 50, /* and this part of itself */
};

/* The host cannot reliably stay ahead of launches that are shorter. */
static const double SHORT_LAUNCH_SECONDS = 40e-6;

static bool make_graph_lap(struct entrant *entrant, struct error *error) {
    int copies = entrant->workload->copies;
    size_t size = 0;
    for (int call = 0; call < entrant->lap_calls; call++)
        size += entrant->plans[call % copies].launch_count;
    entrant->lap = calloc(size + 1, sizeof(struct launch *));
    if (!entrant->lap)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a lap");
    entrant->lap_size = 0;
    for (int call = 0; call < entrant->lap_calls; call++)
        for (size_t i = 0; i < entrant->plans[call % copies].launch_count; i++)
            entrant->lap[entrant->lap_size++] = entrant->plans[call % copies].launches[i];
    return true;
}

static bool prepare(struct entrant *entrant, double lap_seconds, struct error *error) {
    struct workload *workload = entrant->workload;
    if ((entrant->estimate == 0 && !entrant_estimate(entrant, error)) ||
        !entrant_plan_copies(entrant, workload->copies, error))
        return false;
    bool is_short = !workload_is_cold(workload) ||
                    entrant->estimate < SHORT_LAUNCH_SECONDS * (double)entrant->plans[0].launch_count;
    bool is_graph = is_short && workload->meter->queue->ops->replay;
    int64_t calls = (int64_t)fmax(1, fmin(round(lap_seconds / entrant->estimate), MOST_CALLS));
    if (is_graph)
        calls = round_up(smaller(calls, MOST_GRAPH_CALLS), workload->copies);
    if (calls == entrant->lap_calls && is_graph == (entrant->lap != NULL))
        return true;
    if (entrant->graph)
        entrant->graph->destroy(entrant->graph);
    free(entrant->lap);
    entrant->graph = NULL;
    entrant->lap = NULL;
    entrant->graphs_recorded = 0;
    entrant->lap_calls = (int)calls;
    return !is_graph || make_graph_lap(entrant, error);
}

static bool replay(struct entrant *entrant) {
    struct meter *meter = entrant->workload->meter;
    return meter->queue->ops->replay(meter->queue, entrant->lap, entrant->lap_size, meter_cursors(meter),
                                     &entrant->graph, &meter->last_ticket);
}

static bool queue_lap(struct entrant *entrant, uint64_t *ticket, struct error *error) {
    struct workload *workload = entrant->workload;
    struct meter *meter = workload->meter;
    bool ok = true;
    if (entrant->lap) {
        bool is_new = !entrant->graph; /* a back end declines launches that it sees for the first time */
        ok = replay(entrant) || (is_new && replay(entrant)) ||
             meter_launch(meter, entrant->lap, entrant->lap_size, error);
        workload->next_copy = 0;
    }
    for (int call = 0; ok && !entrant->lap && call < entrant->lap_calls; call++) {
        const struct plan *plan = &entrant->plans[workload->next_copy];
        workload->next_copy = (workload->next_copy + 1) % workload->copies;
        ok = meter_launch(meter, plan->launches, plan->launch_count, error);
    }
    *ticket = meter->last_ticket;
    return ok && meter->queue->ops->flush(meter->queue, error);
}

struct race {
    struct meter *meter;
    struct entrant *const *entrants;
    int count, rounds;
    double *samples;
    int *taken; /* samples, of each entrant */
    int *order; /* of the laps of a pass */
};

/* Untimed laps record the new graphs, twice for one that follows itself, and fill the queue. */
static int order_warm_ups(const struct race *race) {
    int laps = 0, last = race->count - 1;
    if (race->meter->device->info.poll_does_work)
        return 0;
    for (int i = 0; i <= last; i++) {
        struct entrant *entrant = race->entrants[i];
        int graphs = !entrant->lap ? 0 : last == 0 ? 2 : 1;
        for (int each = entrant->graphs_recorded < graphs ? graphs : i == last; each > 0; each--)
            race->order[laps++] = i;
        entrant->graphs_recorded = (int)larger(entrant->graphs_recorded, graphs);
    }
    return laps;
}

static void keep(struct race *race, int index, struct sighting start, struct sighting end, bool is_lenient) {
    int64_t ns = larger(end.ns - start.ns, 1);
    bool is_sharp = larger(start.doubt_ns, end.doubt_ns) <= DOUBT_NS + ns / DOUBT_FRACTION;
    if ((is_sharp || is_lenient) && race->taken[index] < race->rounds)
        race->samples[index * race->rounds + race->taken[index]++] =
            (double)ns / NS_PER_S / race->entrants[index]->lap_calls;
}

static bool run_pass(struct race *race, int rounds, bool is_last, struct error *error) {
    bool is_host = race->meter->device->info.poll_does_work;
    int warm_ups = order_warm_ups(race), laps = warm_ups, queued = 0;
    for (int i = 0; i < rounds * race->count; i++)
        race->order[laps++] = i % race->count;
    uint64_t tickets[2] = {0};
    struct sighting start = {0}, end;
    for (int lap = 0; lap < laps; lap++, start = end) {
        if (is_host)
            start.ns = clock_ns();
        for (; queued < laps && queued <= lap + !is_host; queued++)
            if (!queue_lap(race->entrants[race->order[queued]], &tickets[queued % 2], error))
                return meter_finish(race->meter, false, error);
        if (!meter_await(race->meter, tickets[lap % 2], &end, error))
            return false;
        if (lap >= warm_ups)
            keep(race, race->order[lap], start, end, is_last || is_host);
    }
    return true;
}

bool entrants_time(struct entrant *const *entrants, int count, int rounds, double lap_seconds,
                   double *samples, struct error *error) {
    if (count < 1 || rounds < 1)
        return true;
    int *numbers = calloc((size_t)count * ((size_t)rounds + 3), sizeof *numbers);
    if (!numbers)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for %d rounds", rounds);
    struct race race = {entrants[0]->workload->meter, entrants, count, rounds, .taken = numbers,
                        .order = numbers + count};
    race.samples = samples;
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = prepare(entrants[i], lap_seconds, error);
    for (int pass = 1, missing = rounds; ok && missing > 0; pass++) {
        ok = run_pass(&race, missing, pass == PASSES, error);
        missing = 0;
        for (int i = 0; i < count; i++)
            missing = (int)larger(missing, rounds - race.taken[i]);
    }
    for (int i = 0; ok && i < count; i++) { /* a single run that was held up makes laps too short */
        double seconds = samples_median(samples + (size_t)i * (size_t)rounds, rounds);
        if (seconds < entrants[i]->estimate / 2)
            entrants[i]->estimate = seconds;
    }
    free(numbers);
    return ok;
}

/* The sample with that many below it. */
static double ranked(const double *samples, int count, int rank) {
    for (int i = 0; i < count; i++) {
        int below = 0;
        for (int j = 0; j < count; j++)
            below += samples[j] < samples[i] || (samples[j] == samples[i] && j < i);
        if (below == rank)
            return samples[i];
    }
    return NAN;
}

double samples_median(const double *samples, int count) {
    return (ranked(samples, count, (count - 1) / 2) + ranked(samples, count, count / 2)) / 2;
}
