#include "client/outcomes.h"

#include <inttypes.h>

static uint64_t oldest_kept(const struct outcomes *outcomes) {
    return outcomes->count > OUTCOMES_KEPT ? outcomes->count - OUTCOMES_KEPT : 0;
}

static bool report(struct failure *failure, struct error *error) {
    failure->unreported = false;
    *error = failure->error;
    return false;
}

void outcomes_record(struct outcomes *outcomes, uint64_t job, const struct error *error) {
    struct failure *slot = &outcomes->recent[outcomes->count++ % OUTCOMES_KEPT];
    outcomes->forgotten = slot->job;
    if (slot->unreported && !outcomes->held_back.unreported)
        outcomes->held_back = *slot;
    *slot = (struct failure){job, true, *error};
}

bool outcomes_report(struct outcomes *outcomes, uint64_t job, struct error *error) {
    if (job == outcomes->held_back.job)
        return report(&outcomes->held_back, error);
    if (job <= outcomes->forgotten)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "the status of job %" PRIu64 " is no longer kept: %d later jobs have failed", job,
                    OUTCOMES_KEPT);
    for (uint64_t i = outcomes->count; i > oldest_kept(outcomes); i--) {
        struct failure *failure = &outcomes->recent[(i - 1) % OUTCOMES_KEPT];
        if (failure->job <= job)
            return failure->job < job || report(failure, error);
    }
    return true;
}

bool outcomes_report_first(struct outcomes *outcomes, struct error *error) {
    if (outcomes->held_back.unreported)
        return report(&outcomes->held_back, error);
    for (uint64_t i = oldest_kept(outcomes); i < outcomes->count; i++)
        if (outcomes->recent[i % OUTCOMES_KEPT].unreported)
            return report(&outcomes->recent[i % OUTCOMES_KEPT], error);
    return true;
}
