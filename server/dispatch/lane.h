/* A lane: one connection's rings and jobs. A job is admitted, issued step by step, completed, then reported.
 * Between dispatcher_attach and the answer to dispatcher_detach, it is the dispatcher's unless marked. */
#ifndef KILN_SERVER_DISPATCH_LANE_H
#define KILN_SERVER_DISPATCH_LANE_H

#include "protocol/clock.h"
#include "protocol/ring.h"
#include "server/dispatch/errand.h"
#include "server/dispatch/scheduler.h"
#include "server/dispatch/workspace.h"
#include "server/mailbox.h"
#include "server/tenant.h"

enum {
    LANE_JOBS = 64
};
#define NO_STEP SIZE_MAX

struct job {
    uint64_t number;
    struct recipe *recipe; /* NULL if it was refused */
    size_t next_step;
    size_t stopped_step; /* which resumes when it is issued again, or NO_STEP */
    int flights;         /* runs of its steps on the device's queue, or 1 while it is in a pass */
    bool chained;
    bool counted;        /* against its tenant's queue depth */
    bool goes_solo;      /* a pass has turned it away */
    bool errand_ended;   /* its plan's host step is behind it */
    int64_t deadline;    /* or NO_DEADLINE */
    kiln_status verdict; /* unless KILN_OK, it was cancelled or is late, and ends once it is off the device */
    struct job_times times;
    uint64_t pass;      /* the number of the one that it joined, or 0 */
    struct error error; /* KILN_OK until it fails */
};

/* A call from the control thread, about the jobs up to `after`. */
struct lane_order {
    struct letter letter;
    uint64_t after;
    struct buffer *buffer;
    struct letter *answer;
};

struct lane {
    struct workspace workspace;
    struct tenant *tenant; /* with the class that it asked for, set before dispatcher_attach, for good */
    enum service_class service_class;
    uint64_t id; /* its connection's, likewise: from 1, and never reused */
    struct ring_segment *segment;
    struct ring submissions, completions;
    int bell_fd;
    int tenant_fd; /* the connection's: shutting it down makes the control thread close the connection */
    atomic_flag said_farewell;
    /* Released with each reply and acquired with each job. The client orders a copy before its next job, but
     * TSan cannot follow that through another process. */
    atomic_bool replied;

    uint64_t admitted, issued, reported; /* counts of jobs */
    _Atomic uint64_t completed;          /* any thread may read it */
    int64_t now;                         /* when the dispatcher last came to it */
    int flights;
    bool flying_alone; /* what is in flight reads or writes host memory outside the queue's order */
    bool planning;     /* the latest job's recipe is not ready */
    bool hurried;      /* lane_hurry has moved it */
    uint32_t cancellations_seen;
    int64_t next_deadline;   /* no job's is earlier */
    uint64_t last_condemned; /* the latest job that got a verdict while in flight */
    bool ended;              /* it admits and issues nothing more */
    uint64_t drain_mark;     /* entries from this ring position on are refused */
    struct errand *errand;   /* of the first job that is not yet issued, or NULL */
    STAILQ_HEAD(, buffer) releases;

    /* For the runner */
    struct contender contender;
    struct convoy *convoy; /* that its oldest job is in, or NULL */
    uint64_t step_job;     /* the job that began a step with the scheduler, until that has ended */

    /* For dispatcher.c */
    struct dispatcher *dispatcher;
    LIST_ENTRY(lane) link, awake_link;
    bool awake, awaited, leaving;
    bool changes_class; /* once it has nothing on the device */
    bool has_core;      /* one of the spare ones, for its client to poll on */
    int64_t last_moved;
    uint32_t spin_advice_us;
    int64_t last_step_ns;
    struct letter arrival;
    struct lane_order order, departure;

    struct job jobs[LANE_JOBS];
};

static inline struct job *job_numbered(struct lane *lane, uint64_t number) {
    return &lane->jobs[number % LANE_JOBS];
}

/* For any thread. A reload may have put its tenant's highest class below the one that it asked for. */
static inline enum service_class lane_class(const struct lane *lane) {
    enum service_class highest = lane->tenant->highest_class;
    return lane->service_class > highest ? lane->service_class : highest;
}

/* `client_fds` gets the segment's memfd and the other end of the bell, for the caller to send and close. */
bool lane_create(struct resources *resources, int tenant_fd, struct lane **lane, int client_fds[2],
                 struct error *error);
void lane_destroy(struct lane *lane);

/* Tells the client why the connection ends. Any thread; the first reason stands. */
void lane_say_farewell(struct lane *lane, const struct error *reason);

/* Ends the lane and hangs up. */
void lane_abort(struct lane *lane, const struct error *reason);

/* Each returns whether anything moved. */
bool lane_admit(struct lane *lane);
bool lane_complete(struct lane *lane);

/* Completes what it can ahead of the dispatcher's next round, unless a deadline must be judged first. */
void lane_hurry(struct lane *lane);

/* The job whose next step may be issued now, or NULL. */
struct job *lane_next_job(struct lane *lane);

/* The job's steps up to `end` went onto the queue as one flight; it ran; or it came off again, and the steps
 * from `first` on have not run in full. Nothing joins a flight that is `alone`. */
void lane_flight_issued(struct lane *lane, struct job *job, size_t end, bool alone);
void lane_flight_done(struct lane *lane, struct job *job);
void lane_flight_withdrawn(struct lane *lane, struct job *job, size_t first);

/* Jobs after `last_job` cannot name the buffer. With NULL, it only lets go of released programs. */
void lane_release(struct lane *lane, struct buffer *buffer, uint64_t last_job);

/* If only the client can move the lane now, asks it to ring the bell when it does and returns true. */
bool lane_may_sleep(struct lane *lane);

/* Whether an ended lane has nothing on the device, and no thread can touch its scratch any more. */
bool lane_is_at_rest(struct lane *lane);

/* Gives its open jobs' places in the tenant's queue back, when it leaves. */
void lane_abandon_jobs(struct lane *lane);

/* Refuses what is submitted from now on, and says whether what came before is done. */
void lane_drain(struct lane *lane);
bool lane_drained(const struct lane *lane);

#endif
