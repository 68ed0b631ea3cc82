/* A storm: all the actors at once on one daemon, with signals raining on some of them. */
#ifndef KILN_TESTS_CHAOS_STORM_H
#define KILN_TESTS_CHAOS_STORM_H

#include "tests/chaos/actor.h"

struct storm_totals {
    uint64_t rounds, results, kills, stops;
};

/* Rehearses in a process of its own. */
bool storm_prepare(struct kilnd *daemon, uint64_t seed);

/* Lasts that long, and then until every actor has finished a round. No actor is left when it returns. False,
 * with the cause printed, if one failed or got stuck, or the daemon ended. */
bool storm_run(struct kilnd *daemon, uint64_t seed, int64_t duration_ns, struct storm_totals *totals);

#endif
