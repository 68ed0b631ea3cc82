/* A tenant's ledger: its jobs, and how long they waited and ran, by op. It outlives the tenant's connections.
 * The dispatcher alone writes it, and any thread reads. It starts zeroed. */
#ifndef KILN_SERVER_WATCH_LEDGER_H
#define KILN_SERVER_WATCH_LEDGER_H

#include "protocol/error.h"
#include "server/stats.h"

enum {
    HISTOGRAM_BOUNDS = 20,
    LABELLED_TENANTS = 100, /* the first to connect */
    LABELLED_SERIES = 400,  /* pairs of a tenant and an op */
};

/* No tenant or op can have such a name. */
#define LABEL_OTHER "(other)"

extern const int64_t HISTOGRAM_BOUND_NS[HISTOGRAM_BOUNDS];

/* Each count is of the times up to its bound and above the one before. The last has no bound. */
struct histogram {
    _Atomic uint64_t sum_ns, counts[HISTOGRAM_BOUNDS + 1];
};

struct series {
    struct series *next;
    const char *op;
    _Atomic uint64_t jobs, device_ns;
    struct histogram queue, run;
};

struct ledger {
    bool labelled; /* set when the tenant is made */
    _Atomic(struct series *) series;
    struct series other; /* of the ops that got none of their own */
    _Atomic uint64_t errors[STATS_STATUSES];
};

/* On the monotonic clock. The last three are 0 until the job has had the device. */
struct job_times {
    int64_t admitted, began, ended, device_ns;
};

/* `op` is compared by address, and must last. */
struct series *ledger_series(struct ledger *ledger, const char *op, struct stats *stats);

void ledger_enter(struct ledger *ledger, struct series *series, const struct job_times *times,
                  kiln_status status);

/* Adds to a total of the caller's. */
void ledger_sum(struct series *total, const struct ledger *ledger);

uint64_t ledger_errors(const struct ledger *ledger);

void ledger_clear(struct ledger *ledger);

#endif
