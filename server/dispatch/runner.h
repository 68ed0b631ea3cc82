/* The runner: feeds the lanes' jobs to the device's queue, alone or in passes, as the scheduler directs, and
 * takes them back after a yield or a bad index. The dispatcher's thread only. A failure means that the device
 * is lost. */
#ifndef KILN_SERVER_DISPATCH_RUNNER_H
#define KILN_SERVER_DISPATCH_RUNNER_H

#include "server/dispatch/flight.h"

struct runner {
    struct resources *resources;
    struct scheduler scheduler;
    struct flights flights;
    bool yielding;
};

bool runner_open(struct runner *runner, struct resources *resources, struct error *error);

/* Takes the settings that `resources` has now. */
void runner_configure(struct runner *runner);

/* Waits for the device, and takes back what was in flight. May be called again. */
void runner_close(struct runner *runner);

/* Tells the scheduler what the lane could start. Call it for every lane with open jobs before each
 * runner_advance, and after any other change to the lane. */
void runner_offer(struct runner *runner, struct lane *lane, int64_t now);

/* Starts turns and collects finished ones, without waiting. Sets *moved if anything did. */
bool runner_advance(struct runner *runner, int64_t now, bool *moved, struct error *error);

/* Asks whatever the runner has on the device to yield. */
void runner_interrupt(void *context);

static inline bool runner_busy(const struct runner *runner) {
    return runner->flights.first != runner->flights.end;
}

#endif
