/* The chaos test: docs/security.md says what it does. The seed fixes each process's choices, but not how the
 * processes interleave. KILN_TEST_DEVICE picks the device. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/chaos/ledger.h"
#include "tests/chaos/storm.h"
#include "tests/system/merging.h"

#define USAGE "Usage: chaos_test [MINUTES [SEED]]\n"

/* device_memory has room for every actor at once to hold the 65 MiB of scratch of a long product on a GPU. */
#define COMMON_CONFIG                                                                                        \
    "[tenant t1]\nweight = 2\n[tenant t2]\nweight = 4\n[tenant t3]\n[tenant t4]\n[tenant t5]\n"              \
    "[tenant t6]\nsharing_group = other\n[tenant t7]\nsharing_group = other\n"                               \
    "[tenant outsider]\nsharing_group = apart\n"                                                             \
    "[tenant poor]\ndevice_memory = 1 MiB\nshared_memory = 1 MiB\n"                                          \
    "[tenants]\nsharing_group = lab\n"                                                                       \
    "[daemon]\nwatchdog_ms = 3600000\nrestart_limit = 0\nhang_ms = 120000\n[dispatch]\nfloor_percent = 30\n" \
    "[limits]\ndevice_memory = 8 GiB\njob_flops = 1e11\n"
#define FIRST_CHANGING CHANGING_SETTINGS "[tenant t0]\n"

static const char *const CONFIGS[] = {
    [PLAIN] = COMMON_CONFIG "weights_cache = 8 MiB\n[dispatch]\nslice_us = 200\n" FIRST_CHANGING,
    [STAGED] = COMMON_CONFIG
    "weights_cache = 0\n[dispatch]\nslice_us = 0\n[device]\nforce_staging = yes\n" FIRST_CHANGING,
};

static const double SHORT_STORM_S = 0.5, LONGEST_STORM_S = 30;

enum {
    WARMING_STORMS = 5, /* in which caches and the heap's arenas fill */
    MOST_GROWTH_KIB = 32 << 10
};

struct kilnd daemons[DAEMON_COUNT];

struct plan {
    uint64_t seed;
    int storms; /* for each configuration */
    int64_t storm_ns;
};

static bool read_plan(int count, char **arguments, struct plan *plan) {
    char *rest = "", *seed_rest = "";
    double each_s = count > 1 ? strtod(arguments[1], &rest) * 60 / COUNT(CONFIGS) : SHORT_STORM_S;
    plan->seed = count > 2 ? strtoull(arguments[2], &seed_rest, 10) : count > 1 ? (uint64_t)time(NULL) : 1;
    if (count > 3 || *rest || *seed_rest || !(each_s > 0 && each_s < 1e8))
        return false;
    plan->storms = (int)ceil(each_s / LONGEST_STORM_S);
    plan->storm_ns = (int64_t)(each_s / plan->storms * (double)NS_PER_S);
    return true;
}

/* A daemon that has disabled a kernel, or has stopped answering monitors, has not come through. */
static bool report(const struct kilnd *daemon, const struct storm_totals *totals) {
    kiln_client *client = connect_as_observer(daemon, "outsider");
    json_t *health = query(client, "health");
    bool is_ready = strcmp(json_string_value(json_object_get(health, "status")), "ready") == 0 &&
                    json_integer_value(json_object_get(health, "restarts")) == 0;
    printf("%" PRIu64 " rounds, %" PRIu64 " results checked, %" PRIu64 " kills, %" PRIu64
           " stops; so far %" PRId64 " jobs, %" PRId64 " merged, %" PRId64 " failed, %" PRId64
           " yields; %" PRId64 " MiB resident\n",
           totals->rounds, totals->results, totals->kills, totals->stops, stat_of(client, "jobs_completed"),
           merging_counts(client).merged_runs, stat_of(client, "jobs_failed"), stat_of(client, "yields"),
           kilnd_status(daemon, "VmRSS:") / 1024);
    if (!is_ready)
        fprintf(stderr, "FAILED: the daemon has restarted, or is no longer ready\n");
    json_decref(health);
    kiln_disconnect(client);
    return is_ready;
}

/* Finds memory that is kept for good yet still reachable, which LeakSanitizer cannot see. */
static bool has_stayed_level(const struct kilnd *daemon, int64_t warm_kib) {
    if (KILND_IS_SANITIZED) {
        puts("SKIP: that resident memory stays level: a sanitizer holds on to freed memory");
        return true;
    }
    int64_t grown_kib = kilnd_status(daemon, "RssAnon:") - warm_kib;
    if (grown_kib > MOST_GROWTH_KIB)
        fprintf(stderr, "FAILED: the idle daemon has grown by %" PRId64 " KiB since storm %d\n", grown_kib,
                WARMING_STORMS);
    return grown_kib <= MOST_GROWTH_KIB;
}

static bool weather_storms(struct kilnd *daemon, const char *name, const struct plan *plan,
                           uint64_t *random) {
    if (!storm_prepare(daemon, random_bits(random)))
        return false;
    struct ledger opening = ledger_open(daemon);
    int64_t warm_kib = 0;
    for (int i = 0; i < plan->storms; i++) {
        struct storm_totals totals;
        if (!storm_run(daemon, random_bits(random), plan->storm_ns, &totals) ||
            !ledger_balances(daemon, &opening))
            return false;
        printf("%s, storm %d of %d: ", name, i + 1, plan->storms);
        if (!report(daemon, &totals))
            return false;
        if (i < WARMING_STORMS)
            warm_kib = kilnd_status(daemon, "RssAnon:");
    }
    return plan->storms <= WARMING_STORMS || has_stayed_level(daemon, warm_kib);
}

static void print_end_of_log(const struct kilnd *daemon) {
    const size_t most = 10000;
    const char *log = kilnd_log(daemon);
    fprintf(stderr, "The end of the daemon's log:\n%s", strlen(log) > most ? log + strlen(log) - most : log);
}

static bool test_daemon(int which, const struct plan *plan, uint64_t *random) {
    struct kilnd *daemon = &daemons[which];
    bool passed = kilnd_prepare(daemon, CONFIGS[which]) && kilnd_start(daemon, test_device()) &&
                  weather_storms(daemon, which == STAGED ? "staged" : "plain", plan, random);
    if (!passed)
        print_end_of_log(daemon);
    return kilnd_finish(daemon) && passed;
}

int main(int count, char **arguments) {
    struct plan plan;
    if (!read_plan(count, arguments, &plan)) {
        fputs(USAGE, stderr);
        return 2;
    }
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) {
        perror("mmap");
        return 1;
    }
    unsetenv("NOTIFY_SOCKET");
    /* So that a race ends the daemon, and with it the test, as the other sanitizers' findings do. */
    setenv("TSAN_OPTIONS", "halt_on_error=1", false);
    setenv("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1", false);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("chaos on %s, seed %" PRIu64 "\n", test_device(), plan.seed);
    uint64_t random = plan.seed;
    bool passed = test_daemon(PLAIN, &plan, &random) && test_daemon(STAGED, &plan, &random);
    printf("%s, seed %" PRIu64 "\n", passed ? "passed" : "FAILED", plan.seed);
    return !passed;
}
