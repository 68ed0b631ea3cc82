/* The policy: who runs next, how much is queued, and when running work must yield. It knows nothing of
 * devices, rings or clocks. Contenders take turns round-robin. */
#ifndef KILN_SERVER_DISPATCH_SCHEDULER_H
#define KILN_SERVER_DISPATCH_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum {
    /* One turn runs and the next waits behind it, so that the device never waits for the host. */
    SCHEDULER_MAX_TURNS = 2,
    TURN_MAX_STEPS = 32,
    TURN_MAX_COPIES = 4,
};

/* Starts zeroed. */
struct contender {
    TAILQ_ENTRY(contender) link;
    bool waiting;
    void *owner;
};

/* Steps of one contender, queued back to back. Starts zeroed. */
struct turn {
    int steps, copies;
    double flops, bytes;
};

struct scheduler {
    int64_t slice_ns;
    TAILQ_HEAD(, contender) line;
    const struct contender *latest; /* to have had a turn */
};

void scheduler_init(struct scheduler *scheduler, int64_t slice_ns);

/* It has work that could start. One that is already waiting keeps its place. */
void scheduler_add(struct scheduler *scheduler, struct contender *contender);

/* It is leaving, or was made to yield: if added again, it comes after all the others. */
void scheduler_remove(struct scheduler *scheduler, struct contender *contender);

/* Its turn was queued but never began, so it has the next one. */
void scheduler_put_back(struct scheduler *scheduler, struct contender *contender);

/* Takes the next to have a turn out of the line. NULL if none waits, or if enough turns are queued. */
struct contender *scheduler_next(struct scheduler *scheduler, int queued_turns);

bool scheduler_turn_has_room(const struct turn *turn);

/* `running` has held the device for `ran_ns`, and `rival_queued` says whether another's turn is behind it. */
bool scheduler_should_yield(const struct scheduler *scheduler, const struct contender *running,
                            int64_t ran_ns, bool rival_queued);

#endif
