/* Counters that the dispatcher alone writes and any thread reads. */
#ifndef KILN_SERVER_STATS_H
#define KILN_SERVER_STATS_H

#include <stdatomic.h>
#include <stdint.h>

#include "protocol/kiln_types.h"

enum {
    STATS_PASS_SIZES = 7,
    STATS_STATUSES = 48, /* more than there are */
};

struct stats {
    _Atomic uint64_t jobs_completed, jobs_failed, yields, plan_cache_hits, plan_cache_misses;
    _Atomic uint64_t job_errors[STATS_STATUSES];
    _Atomic uint64_t program_runs;
    _Atomic uint64_t *variant_jobs; /* in the order of device->variants */

    _Atomic uint64_t passes, merged_runs;          /* begun, and their members if they had several */
    _Atomic uint64_t pass_sizes[STATS_PASS_SIZES]; /* by members: 1, 2, up to 4, and so on */
    _Atomic uint64_t pass_members;                 /* of all passes */
    _Atomic uint64_t turned_away;                  /* runs that a pass sent to run alone */

    _Atomic uint64_t series; /* in all ledgers */
};

/* With one writer, no locked instruction is needed. */
static inline void stats_add(_Atomic uint64_t *counter, uint64_t amount) {
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline void stats_count(_Atomic uint64_t *counter) {
    stats_add(counter, 1);
}

static inline void stats_count_status(_Atomic uint64_t counters[STATS_STATUSES], kiln_status status) {
    stats_count(&counters[(unsigned)status < STATS_STATUSES ? status : STATS_STATUSES - 1]);
}

#endif
