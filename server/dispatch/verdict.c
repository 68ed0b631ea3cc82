#include "server/dispatch/verdict.h"

#include <inttypes.h>

void job_accept_verdict(struct job *job) {
    if (job->verdict != KILN_OK && job->error.status == KILN_OK)
        error_set(&job->error, job->verdict, "job %" PRIu64 " %s", job->number,
                  job->verdict == KILN_CANCELLED ? "was cancelled" : "did not complete by its deadline");
}

void job_judge(struct lane *lane, struct job *job, int64_t now) {
    if (job->deadline <= now)
        job->verdict = KILN_DEADLINE_EXCEEDED;
    else if (lane->cancellations_seen && cancellation_posted(&lane->segment->cancellations, job->number))
        job->verdict = KILN_CANCELLED;
    if (job->deadline > now && job->deadline < lane->next_deadline)
        lane->next_deadline = job->deadline;
    if (job->verdict != KILN_OK && job->flights > 0)
        lane->last_condemned = job->number;
}

void lane_judge(struct lane *lane, int64_t now) {
    uint32_t cancellations = atomic_load_explicit(&lane->segment->cancellations.count, memory_order_acquire);
    if (cancellations == lane->cancellations_seen && now < lane->next_deadline)
        return;
    lane->cancellations_seen = cancellations;
    lane->next_deadline = NO_DEADLINE;
    for (uint64_t number = lane->completed + 1; number <= lane->admitted; number++)
        job_judge(lane, job_numbered(lane, number), now);
}

bool lane_wants_stop(const struct lane *lane) {
    return lane->ended || (lane->last_condemned > lane->completed &&
                           lane->jobs[lane->last_condemned % LANE_JOBS].flights > 0);
}
