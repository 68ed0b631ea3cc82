/* Flights: what is on the device's queue, in order, and what becomes of it. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_FLIGHT_H
#define KILN_SERVER_DISPATCH_FLIGHT_H

#include "server/dispatch/convoy.h"

enum {
    MAX_FLIGHTS = SCHEDULER_MAX_TURNS * TURN_MAX_FLIGHTS,
    PINNED_SLOTS = SCHEDULER_MAX_TURNS * TURN_MAX_COPIES,
};

/* A segment's launches or one copy, of a job or else of a convoy. */
struct flight {
    struct lane *lane;
    struct job *job;
    struct convoy *convoy;
    size_t first_step, end_step;
    uint64_t ticket;  /* the last step's */
    struct step step; /* a job's first */
    void *pinned;
    double seconds; /* estimated */
    bool ends_turn;
};

struct flights {
    struct queue *queue;
    char *pinned; /* copies end in order, so its slots are simply used in rotation */
    uint64_t copies, last_ticket;
    uint64_t first, end;   /* counting from the start */
    int64_t counted_until; /* the device's time before this is in the census */
    int64_t turn_began;    /* the first flight's turn, on the device */
    struct flight ring[MAX_FLIGHTS];
};

static inline struct flight *flight_at(struct flights *flights, uint64_t position) {
    return &flights->ring[position % MAX_FLIGHTS];
}

/* Each queues the next flight and adds it to the turn. What the queue refuses fails its own jobs alone. */
void flights_issue_job(struct flights *flights, struct lane *lane, struct job *job, struct turn *turn);
void flights_issue_convoy(struct flights *flights, struct convoy *convoy, struct turn *turn);

/* Whether nobody wants the flight's result any more. */
bool flight_is_unwanted(const struct flight *flight);

/* Divides the time since the last call among the flights that have ended or stopped. Call it before they
 * land. */
void flights_count_time(struct flights *flights, const struct queue_progress *progress);

/* The first has run in full. */
void flights_land_first(struct flights *flights);

/* The queue has stopped in the first, which is marked to resume or is failed. */
void flights_note_stop(struct flights *flights, const struct queue_progress *progress);

/* Hands back all that has not run. */
void flights_withdraw_all(struct flights *flights);

#endif
