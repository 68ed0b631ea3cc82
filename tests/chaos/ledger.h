/* What a daemon holds while it has no tenant: its memory counters, its tenants' use of their quotas, and its
 * descriptors, mappings and threads. */
#ifndef KILN_TESTS_CHAOS_LEDGER_H
#define KILN_TESTS_CHAOS_LEDGER_H

#include "tests/chaos/actor.h"

enum {
    LEDGER_LINES = 16
};

struct ledger {
    int count;
    struct {
        const char *name;
        int64_t amount;
    } lines[LEDGER_LINES];
};

/* Waits until the daemon has let go of earlier connections. */
struct ledger ledger_open(const struct kilnd *daemon);

/* Empties the cache of weights, and waits until nothing is above `opening`. False, with the differences
 * printed, if that never comes. */
bool ledger_balances(const struct kilnd *daemon, const struct ledger *opening);

/* A connection of the test's own. */
kiln_client *connect_as_observer(const struct kilnd *daemon, const char *tenant);

#endif
