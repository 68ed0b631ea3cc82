/* The scheduler between simulated clients and a simulated device, on a simulated clock. Times are in
 * microseconds. */
#ifndef KILN_TESTS_SERVER_SIMULATION_H
#define KILN_TESTS_SERVER_SIMULATION_H

#include "server/dispatch/scheduler.h"

enum {
    SIMULATED_CLIENTS = 100,
    SIMULATED_TICK = 10,
    SIMULATED_TILE = 100,
    SIMULATED_SLICE = 2000,
    SIMULATED_SECOND = 1000000,
};

/* What is left out is 0. */
struct behaviour {
    enum service_class service_class;
    uint32_t weight;       /* 0 means 1 */
    struct client *tenant; /* an earlier connection of the same tenant */
    int64_t job;           /* the device time of one */
    int64_t segment;       /* if not 0, a job is a program in segments of this length */
    bool never_yields;
    uintptr_t key, other_key; /* with the second, it alternates between the two */
    int rows;                 /* 0 means 1 */
    bool pipelined;           /* it always has further jobs; otherwise it pauses after each completion */
    int64_t least_pause, most_pause;
    int late_percent; /* of its pauses last several jobs */
};

struct client {
    struct behaviour does; /* may change between runs */
    struct contender contender;
    struct account account;
    struct client *leader; /* of its present step, or NULL */
    int64_t submitted_at, issued, done;
    int64_t jobs_ever;

    /* During the last run */
    int64_t jobs, device_time, longest_latency, yields;
};

struct simulation {
    struct scheduler scheduler;
    struct client clients[SIMULATED_CLIENTS];
    int client_count;
    struct queued_work {
        struct client *client;
        int64_t length, done;
    } queue[SCHEDULER_MAX_TURNS];
    int queued;
    bool yielding;
    int64_t now;
    uint64_t random;

    /* During the last run */
    int64_t idle, yields, steps;
};

/* With the daemon's default settings. */
struct simulation *simulation_create(void);
void simulation_destroy(struct simulation *simulation);

struct client *simulation_add(struct simulation *simulation, struct behaviour behaviour);
void simulation_run(struct simulation *simulation, int64_t length);

#endif
