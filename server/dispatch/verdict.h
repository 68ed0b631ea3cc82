/* Cancellation and deadlines. A job that is cancelled or late gets a verdict, which becomes its error once
 * nothing of it is on the device. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_VERDICT_H
#define KILN_SERVER_DISPATCH_VERDICT_H

#include "server/dispatch/lane.h"

/* Gives a verdict to the jobs that were cancelled or are late. Comes before lane_complete. */
void lane_judge(struct lane *lane, int64_t now);

/* The same for a job that has just been admitted. */
void job_judge(struct lane *lane, struct job *job, int64_t now);

/* Whether it has work in flight that nobody wants any more. */
bool lane_wants_stop(const struct lane *lane);

/* Makes the job's verdict, if it has one, its error. */
void job_accept_verdict(struct job *job);

#endif
