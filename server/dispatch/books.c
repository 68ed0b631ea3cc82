#include "server/dispatch/books.h"

static const char REFUSED[] = "(refused)";

static const char *job_name(const struct job *job) {
    return job->recipe ? recipe_name(job->recipe) : REFUSED;
}

static struct series *series_of(struct lane *lane, const struct job *job) {
    struct recipe *recipe = job->recipe;
    if (recipe && recipe->series)
        return recipe->series;
    struct series *series =
        ledger_series(&lane->tenant->ledger, job_name(job), &lane->workspace.resources->stats);
    if (recipe)
        recipe->series = series;
    return series;
}

static void trace_job(struct lane *lane, const struct job *job, enum trace_kind kind, kiln_status status) {
    struct tracer *tracer = &lane->workspace.resources->tracer;
    const struct job_times *times = &job->times;
    if (tracer_is_on(tracer))
        tracer_record(tracer, &(struct trace_event){.kind = kind,
                                                    .status = status,
                                                    .connection = lane->id,
                                                    .number = job->number,
                                                    .pass = job->pass,
                                                    .name = job_name(job),
                                                    .admitted = times->admitted,
                                                    .began = times->began ? times->began : lane->now,
                                                    .ended = times->began ? times->ended : lane->now});
}

void books_enter_job(struct lane *lane, const struct job *job) {
    struct stats *stats = &lane->workspace.resources->stats;
    bool succeeded = job->error.status == KILN_OK;
    stats_count(succeeded ? &stats->jobs_completed : &stats->jobs_failed);
    if (!succeeded)
        stats_count_status(stats->job_errors, job->error.status);
    stats_count(&lane->tenant->account.jobs);
    if (succeeded && job->recipe->variant_jobs)
        stats_count(job->recipe->variant_jobs);
    ledger_enter(&lane->tenant->ledger, series_of(lane, job), &job->times, job->error.status);
    trace_job(lane, job, TRACE_JOB, job->error.status);
}

void books_abandon_job(struct lane *lane, const struct job *job) {
    if (job->times.began)
        stats_add(&series_of(lane, job)->device_ns, (uint64_t)job->times.device_ns);
    trace_job(lane, job, TRACE_JOB, KILN_DISCONNECTED);
}

void books_enter_admission(struct lane *lane, struct job *job, enum admission admission) {
    struct stats *stats = &lane->workspace.resources->stats;
    if (admission == ADMISSION_SOLO)
        stats_count(&stats->turned_away);
    if (admission != ADMISSION_JOINED)
        return;
    stats_count(&stats->pass_members);
    job->pass = stats->passes;
    trace_job(lane, job, TRACE_MEMBER, KILN_OK);
}

static void add_time(struct job_times *times, int64_t began, int64_t ended, int64_t device_ns) {
    /* Flights that are seen to end together divide their time by estimates, which may start one too early. */
    if (!times->began)
        times->began = began > times->admitted ? began : times->admitted;
    times->ended = ended > times->began ? ended : times->began;
    times->device_ns += device_ns;
}

void books_enter_flight(const struct flight *flight, int64_t began, int64_t ended) {
    const struct convoy *convoy = flight->convoy;
    if (!convoy) {
        add_time(&flight->job->times, began, ended, ended - began);
        return;
    }
    int rows = 0;
    for (int i = 0; i < convoy->count; i++)
        rows += convoy->members[i].job->recipe->offer.rows;
    for (int i = 0; i < convoy->count; i++) {
        struct job *job = convoy->members[i].job;
        add_time(&job->times, began, ended, (ended - began) * job->recipe->offer.rows / rows);
    }
}

void books_enter_turn(const struct flight *last, int64_t began, int64_t ended, bool yielded) {
    struct lane *lane = last->convoy ? last->convoy->members[0].lane : last->lane;
    struct tracer *tracer = &lane->workspace.resources->tracer;
    if (!tracer_is_on(tracer))
        return;
    struct trace_event event = {.kind = TRACE_TURN,
                                .connection = lane->id,
                                .pass = last->convoy ? last->convoy->members[0].job->pass : 0,
                                .began = began,
                                .ended = ended};
    tracer_record(tracer, &event);
    event.kind = TRACE_YIELD;
    if (yielded)
        tracer_record(tracer, &event);
}
