/* The policy: who runs next, with whom, and when running work must yield. It knows nothing of devices, rings
 * or clocks: the caller says what happened and when. docs/sharing.md gives the rules.
 *
 * In each round the caller offers or withdraws every contender that may have changed, calls scheduler_tick,
 * and then asks whether to yield and who is next. */
#ifndef KILN_SERVER_DISPATCH_SCHEDULER_H
#define KILN_SERVER_DISPATCH_SCHEDULER_H

#include "server/dispatch/gathering.h"
#include "server/dispatch/shares.h"

enum {
    /* One turn runs and the next waits behind it, so that the device never waits for the host. */
    SCHEDULER_MAX_TURNS = 2,
    TURN_MAX_FLIGHTS = 32,
    TURN_MAX_COPIES = 4,
};

struct scheduler_options {
    int64_t slice_ns, merge_wait_ns;
    int floor_percent, merge_quorum;
};

/* Work of one contender, or of one pass, that is queued back to back. Starts zeroed. */
struct turn {
    int flights, copies;
    double flops, bytes;
    bool is_step;    /* it ends in a program or a pass, which is better not interrupted */
    bool unfinished; /* more of that follows */
};

struct queued_turn {
    struct contender *leader;
    bool is_step;
    double used_before, promised; /* as in the leader's share */
    int64_t began, charged_ns;    /* the second is the leader's part */
};

struct scheduler {
    int64_t slice_ns, now;
    struct shares shares;
    struct gatherings gatherings;
    struct queued_turn turns[SCHEDULER_MAX_TURNS];
    int turn_count;
    int64_t charged_until;
    struct contender *recent[SCHEDULER_MAX_TURNS]; /* the last to have had turns, the latest first */
    int64_t keeps_place_until;                     /* the latest is amid a step */
    struct contender *held_for;                    /* the device stands idle for it */
    int64_t class_seen[CLASS_COUNT];
};

void scheduler_init(struct scheduler *scheduler, const struct scheduler_options *options);

/* At any time. */
void scheduler_configure(struct scheduler *scheduler, const struct scheduler_options *options);

/* It has work that could start: a run of `rows` that may merge with others of its `key`, or with a key of 0
 * anything else. One that offers the same again keeps its place. */
void scheduler_offer(struct scheduler *scheduler, struct contender *contender, uintptr_t key, int rows,
                     int64_t now);

/* It has no such work; or it is leaving, and has no turn on the device and no place in a pass. */
void scheduler_withdraw(struct contender *contender);
void scheduler_forget(struct scheduler *scheduler, struct contender *contender);

/* Charges for the time that has passed, and lets the runs that have waited enough contend. */
void scheduler_tick(struct scheduler *scheduler, int64_t now);

bool scheduler_should_yield(const struct scheduler *scheduler);

/* Who should queue a turn now, or NULL. If it offered a key, gathering_list gives its company. */
struct contender *scheduler_next(struct scheduler *scheduler);

/* The offered run starts a step: alone or as a pass's leader if the two are the same, and otherwise as a
 * rider, who shares the cost of the leader's turns. The leader offers the rest of the pass without a key, and
 * disbands it after its last turn has ended. Each member ends its step when its run has completed. */
void scheduler_board(struct scheduler *scheduler, struct contender *leader, struct contender *member);
void scheduler_disband(struct contender *leader);
void scheduler_end_step(struct scheduler *scheduler, struct contender *contender, int64_t now);

/* The one that was next spent this long on the host, and queued nothing. */
void scheduler_charge_delay(struct scheduler *scheduler, struct contender *contender, int64_t ns);

bool scheduler_turn_has_room(const struct turn *turn);

/* A turn went onto the queue at the time of the last tick; the first one ran in full; or it stopped, and
 * those behind it never began. */
void scheduler_turn_queued(struct scheduler *scheduler, struct contender *leader, const struct turn *turn);
void scheduler_turn_ended(struct scheduler *scheduler, int64_t now);
void scheduler_turn_stopped(struct scheduler *scheduler, int64_t now);

/* Whether the contender's next offer, or else any of a higher class than the running turn's, is likely soon
 * and must be seen without delay. */
bool scheduler_watches(const struct scheduler *scheduler, const struct contender *contender, int64_t now);
bool scheduler_is_on_guard(const struct scheduler *scheduler);

#endif
