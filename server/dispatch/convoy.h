/* A convoy: the jobs in one pass, and how far the pass has come. Each job counts as one flight of its lane
 * until the convoy ends. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_CONVOY_H
#define KILN_SERVER_DISPATCH_CONVOY_H

#include "server/dispatch/lane.h"
#include "server/merge/pass.h"

struct convoy {
    struct pass *pass;
    size_t next_launch, stopped_launch; /* the second resumes when it is issued again, or is NO_STEP */
    int flights;                        /* its segments on the device's queue */
    int count;
    struct convoy_member {
        struct lane *lane;
        struct job *job;
    } members[PASS_MAX_ROWS]; /* the first leads: its lane contends for the pass's turns */
};

/* Tries to start a pass for the next jobs of these contenders' lanes. NULL if none of them joined. */
struct convoy *convoy_form(struct scheduler *scheduler, struct contender *const *company, int count);

/* Whether any member still waits for the result. */
bool convoy_is_wanted(const struct convoy *convoy);

bool convoy_has_launches_left(const struct convoy *convoy);

/* Fails every member that has not failed yet. */
void convoy_fail(struct convoy *convoy, const struct error *cause);

/* If nothing of it is on the queue, and it has run in full or is not wanted, hands the jobs back to their
 * lanes, frees it and returns true. */
bool convoy_end_if_over(struct convoy *convoy);

#endif
