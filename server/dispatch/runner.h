/* The runner: feeds the lanes' steps to the device's queue as the scheduler directs, and takes them back
 * after a yield or a bad index. The dispatcher's thread only. A failure means that the device is lost. */
#ifndef KILN_SERVER_DISPATCH_RUNNER_H
#define KILN_SERVER_DISPATCH_RUNNER_H

#include "server/dispatch/lane.h"

enum {
    RUNNER_FLIGHTS = SCHEDULER_MAX_TURNS * TURN_MAX_STEPS,
    RUNNER_PINNED_SLOTS = SCHEDULER_MAX_TURNS * TURN_MAX_COPIES,
};

/* A copy, or a segment's launches, on the queue. */
struct flight {
    struct lane *lane;
    struct job *job;
    struct step step;
    size_t first_step, end_step;
    uint64_t ticket; /* the last step's */
    void *pinned;
    bool ends_turn;
};

struct runner {
    struct resources *resources;
    struct queue *queue;
    struct scheduler scheduler;
    char *pinned; /* copies end in order, so its slots are simply used in rotation */
    uint64_t copies, last_ticket;
    struct flight flights[RUNNER_FLIGHTS];
    uint64_t first, end; /* of the flights, counting from the start */
    int turns;
    const struct lane *running; /* whose step is first on the queue */
    int64_t running_since;
    bool yielding;
};

bool runner_open(struct runner *runner, struct resources *resources, struct error *error);

/* Waits for the device, and takes back what was in flight. May be called again. */
void runner_close(struct runner *runner);

/* Starts turns and collects finished steps, without waiting. Sets *moved if anything did. */
bool runner_advance(struct runner *runner, int64_t now, bool *moved, struct error *error);

static inline bool runner_busy(const struct runner *runner) {
    return runner->first != runner->end;
}

#endif
