/* Errands: the host steps of jobs, run on a few threads of their own. A tenant has one of those at a time,
 * and an errand takes its memory only when it starts. These calls are the dispatcher's, and none of them
 * waits. */
#ifndef KILN_SERVER_DISPATCH_ERRAND_H
#define KILN_SERVER_DISPATCH_ERRAND_H

#include "kernels/core/host_step.h"

struct errand;
struct errands;

/* Queues a copy of the step. *errands starts NULL. `tenant` is only compared. */
bool errand_start(struct errands **errands, struct device *device, const void *tenant,
                  const struct host_step *step, struct errand **errand, struct error *error);

/* If it has ended, frees it and returns true. `error` is written only if it failed. */
bool errand_collect(struct errand *errand, struct error *error);

/* Gives it up, and its step's ranges are never touched again. Declines for the moment while they are being
 * copied. */
bool errand_abandon(struct errand *errand);

/* After every errand is collected or abandoned. It waits for idle threads only. Accepts NULL. */
void errands_close(struct errands *errands);

#endif
