#include "tests/chaos/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/merging.h"

enum {
    PATIENCE_MS = 30000,
    PAUSE_US = 50000
};

static const char *const COUNTERS[] = {
    "buffers",       "shared_bytes",        "device_bytes",  "weights_stored_bytes",
    "scratch_bytes", "weights_saved_bytes", "reserved_bytes"};
static const char *const QUOTAS[] = {"queue_depth", "device_memory", "shared_memory", "shared_buffers"};

kiln_client *connect_as_observer(const struct kilnd *daemon, const char *tenant) {
    kiln_connect_options options = {sizeof options, PATIENCE_MS, daemon->dir, tenant,
                                    .service_class = "normal"};
    kiln_client *client = NULL;
    assert_ok(kiln_connect(&options, &client));
    return client;
}

static void enter(struct ledger *ledger, const char *name, int64_t amount) {
    ledger->lines[ledger->count].name = name;
    ledger->lines[ledger->count++].amount = amount;
}

static int64_t quotas_in_use(const struct kilnd *daemon, const char *name) {
    kiln_client *client = connect_as_observer(daemon, name);
    json_t *tenant = query(client, "tenant");
    int64_t used = 0;
    for (int i = 0; i < COUNT(QUOTAS); i++) {
        json_t *number = json_object_get(json_object_get(tenant, QUOTAS[i]), "used");
        ck_assert_msg(json_is_integer(number), "the tenant has no quota %s", QUOTAS[i]);
        used += llabs(json_integer_value(number));
    }
    json_decref(tenant);
    kiln_disconnect(client);
    return used;
}

static int64_t all_quotas_in_use(const struct kilnd *daemon) {
    int64_t used = quotas_in_use(daemon, "poor") + quotas_in_use(daemon, "outsider");
    for (int i = 0; i < NUMBERED_TENANTS; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        used += quotas_in_use(daemon, name);
    }
    return used;
}

/* The lines that are 0 in a daemon that has only the observer. */
static struct ledger read_counters(kiln_client *client) {
    struct ledger ledger = {0};
    enter(&ledger, "other connections", stat_of(client, "connections") - 1);
    for (int i = 0; i < COUNT(COUNTERS); i++)
        enter(&ledger, COUNTERS[i], stat_of(client, COUNTERS[i]));
    enter(&ledger, "idle_stage_bytes", merging_counts(client).idle_stage_bytes);
    return ledger;
}

static struct ledger read_ledger(const struct kilnd *daemon, kiln_client *client) {
    struct ledger ledger = read_counters(client);
    enter(&ledger, "descriptors", kilnd_descriptors(daemon));
    enter(&ledger, "mappings of shared memory", kilnd_memfd_mappings(daemon));
    enter(&ledger, "threads", kilnd_status(daemon, "Threads:"));
    return ledger;
}

static bool agrees(const struct ledger *now, const struct ledger *opening, bool printing) {
    bool equal = true;
    for (int i = 0; i < now->count; i++) {
        int64_t amount = now->lines[i].amount, before = opening->lines[i].amount;
        if (amount >= 0 && amount <= before)
            continue;
        if (printing)
            fprintf(stderr, "FAILED: the idle daemon's %s went from %" PRId64 " to %" PRId64 "\n",
                    now->lines[i].name, before, amount);
        equal = false;
    }
    return equal;
}

struct ledger ledger_open(const struct kilnd *daemon) {
    kiln_client *client = connect_as_observer(daemon, "outsider");
    assert_eventually(stat_of(client, "connections") == 1 && stat_of(client, "buffers") == 0 &&
                      kilnd_memfd_mappings(daemon) == 1);
    struct ledger ledger = read_ledger(daemon, client);
    for (int i = read_counters(client).count - 1; i >= 0; i--)
        ledger.lines[i].amount = 0;
    kiln_disconnect(client);
    return ledger;
}

bool ledger_balances(const struct kilnd *daemon, const struct ledger *opening) {
    kiln_client *client = connect_as_observer(daemon, "outsider");
    int64_t deadline = deadline_after(PATIENCE_MS), used = 0;
    bool balanced = false;
    for (bool last = false; !balanced && !last; usleep(PAUSE_US)) {
        last = clock_ns() > deadline;
        administer_with(client, "evict_weights", "all", 1);
        struct ledger now = read_ledger(daemon, client);
        balanced = agrees(&now, opening, last);
    }
    kiln_disconnect(client);
    if (balanced && (used = all_quotas_in_use(daemon)) != 0)
        fprintf(stderr, "FAILED: the idle tenants' use of their quotas adds up to %" PRId64 "\n", used);
    return balanced && used == 0;
}
