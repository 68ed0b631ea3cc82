/* What the scheduling policy knows of a tenant and of a connection. Times are in nanoseconds. */
#ifndef KILN_SERVER_DISPATCH_CONTENDER_H
#define KILN_SERVER_DISPATCH_CONTENDER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "server/service_class.h"

/* One tenant's standing in one class. Its times are divided by its weight. */
struct share {
    LIST_ENTRY(share) link;
    TAILQ_HEAD(, contender) line;
    int claims;      /* its contenders in line and its turns on the device */
    double used;     /* device time so far */
    double promised; /* what its queued turns are expected to add */
    int64_t last_charged;
    double clock_then; /* its class's */
};

/* A tenant's. Starts zeroed. Any thread may read the counters. */
struct account {
    _Atomic uint64_t device_ns, jobs;
    struct share shares[CLASS_COUNT];
};

/* How often a contender lately came back in time. One that does so every other time is not trusted. */
struct record {
    int score;
};

static inline void record_note(struct record *record, bool in_time) {
    int score = record->score + (in_time ? 1 : -2);
    record->score = score > 3 ? 3 : score < -1 ? -1 : score;
}

static inline bool record_is_good(struct record record) {
    return record.score > 0;
}

enum attendance {
    ATTENDANCE_NONE,
    ATTENDANCE_READY,   /* with a run that may join a pass */
    ATTENDANCE_RUNNING, /* a step that it may follow with such a run */
    ATTENDANCE_EXPECTED /* that step has ended */
};

/* What came of a contender's last step with one merge key. */
struct habit {
    uintptr_t key, next_key;
    int64_t step_ns;
};

enum {
    CONTENDER_HABIT_BITS = 7
};

/* A connection's. Zero it, and set the first four fields. */
struct contender {
    struct account *account;
    uint32_t weight;
    enum service_class service_class;
    void *owner;

    /* For shares.c */
    TAILQ_ENTRY(contender) line_link;
    bool in_line;

    /* For scheduler.c */
    struct contender *next_rider; /* in the pass that it leads or rides in */
    int turns;                    /* on the device */
    int64_t turn_ns;              /* its part of its last turn */
    int64_t last_seen;            /* with work */
    bool away;                    /* its last turn has ended, and it has offered nothing since */
    struct record promptness;

    /* For gathering.c */
    struct gathering *gathering; /* where it is ready, or is waited for */
    TAILQ_ENTRY(contender) gathering_link;
    enum attendance attendance;
    uintptr_t key; /* of its ready run, or else of its last step */
    int rows;
    int64_t since, due; /* when it became ready or expected, and until when it is expected */
    int64_t step_ns;    /* the device time of its present step */
    struct record punctuality;
    struct habit habits[1 << CONTENDER_HABIT_BITS];
};

static inline struct share *share_of(const struct contender *contender) {
    return &contender->account->shares[contender->service_class];
}

#endif
