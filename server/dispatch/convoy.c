#include "server/dispatch/convoy.h"

#include <stdlib.h>

#include "server/dispatch/books.h"
#include "server/dispatch/verdict.h"

_Static_assert((int)GATHERING_MAX_ROWS == (int)PASS_MAX_ROWS, "a gathering fills one pass");

static void board(struct convoy *convoy, struct scheduler *scheduler, struct convoy_member member) {
    convoy->members[convoy->count++] = member;
    scheduler_board(scheduler, &convoy->members[0].lane->contender, &member.lane->contender);
    lane_flight_issued(member.lane, member.job, SIZE_MAX, true);
    member.lane->convoy = convoy;
    member.lane->step_job = member.job->number;
}

struct convoy *convoy_form(struct scheduler *scheduler, struct contender *const *company, int count) {
    struct applicant applicants[PASS_MAX_ROWS];
    struct job *jobs[PASS_MAX_ROWS];
    for (int i = 0; i < count; i++) {
        jobs[i] = lane_next_job(company[i]->owner);
        applicants[i] = (struct applicant){.offer = &jobs[i]->recipe->offer, .error = &jobs[i]->error};
    }
    struct convoy *convoy = malloc(sizeof *convoy);
    if (!convoy) {
        error_set(&lane_next_job(company[0]->owner)->error, KILN_OUT_OF_MEMORY, "no host memory for a pass");
        return NULL;
    }
    convoy->pass = pass_begin(applicants, count);
    convoy->next_launch = 0;
    convoy->stopped_launch = NO_STEP;
    convoy->flights = convoy->count = 0;
    for (int i = 0; i < count; i++) {
        jobs[i]->goes_solo = applicants[i].admission == ADMISSION_SOLO;
        if (applicants[i].admission == ADMISSION_JOINED)
            board(convoy, scheduler, (struct convoy_member){company[i]->owner, jobs[i]});
        books_enter_admission(company[i]->owner, jobs[i], applicants[i].admission);
    }
    if (convoy->pass)
        return convoy;
    free(convoy);
    return NULL;
}

bool convoy_is_wanted(const struct convoy *convoy) {
    for (const struct convoy_member *member = convoy->members; member < convoy->members + convoy->count;
         member++)
        if (!member->lane->ended && member->job->error.status == KILN_OK && member->job->verdict == KILN_OK)
            return true;
    return false;
}

bool convoy_has_launches_left(const struct convoy *convoy) {
    return convoy->next_launch < pass_launch_count(convoy->pass) && convoy_is_wanted(convoy);
}

void convoy_fail(struct convoy *convoy, const struct error *cause) {
    for (int i = 0; i < convoy->count; i++)
        if (convoy->members[i].job->error.status == KILN_OK)
            convoy->members[i].job->error = *cause;
}

bool convoy_end_if_over(struct convoy *convoy) {
    if (convoy->flights > 0 || convoy_has_launches_left(convoy))
        return false;
    for (const struct convoy_member *member = convoy->members; member < convoy->members + convoy->count;
         member++) {
        job_accept_verdict(member->job);
        if (member->lane->ended && member->job->error.status == KILN_OK)
            error_set(&member->job->error, KILN_DISCONNECTED, "the connection ended during the job");
        lane_flight_done(member->lane, member->job);
        lane_next_job(member->lane); /* which counts this one as issued, so that it can complete */
        member->lane->convoy = NULL;
    }
    pass_end(convoy->pass, convoy->next_launch >= pass_launch_count(convoy->pass));
    scheduler_disband(&convoy->members[0].lane->contender);
    free(convoy);
    return true;
}
