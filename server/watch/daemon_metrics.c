/* The metrics of the whole daemon, which name no tenant. */
#include "kernels/core/library.h"
#include "server/recovery/restart.h"
#include "server/watch/health.h"
#include "server/watch/survey.h"

static const struct stats *stats_of(const struct survey *survey) {
    return &survey->daemon->resources.stats;
}

static const struct store *store_of(const struct survey *survey) {
    return &survey->daemon->resources.store;
}

static void info(struct samples *samples, const struct survey *survey) {
    const struct device_info *device = &store_of(survey)->device->info;
    SAMPLE(samples, 1, KILN_VERSION, device->spec, device->arch);
}

static void health(struct samples *samples, const struct survey *survey) {
    struct health found;
    health_examine(survey->daemon, &found);
    for (enum health_state state = 0; state < HEALTH_STATES; state++)
        SAMPLE(samples, state == found.state, HEALTH_NAMES[state]);
}

static void uptime(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, (double)(clock_ns() - survey->daemon->started) / NS_PER_S, NULL);
}

static void restarts(struct samples *samples, const struct survey *survey) {
    (void)survey;
    SAMPLE(samples, restart_legacy()->restarts, NULL);
}

static void reloads(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, survey->daemon->reloader.succeeded, "ok");
    SAMPLE(samples, survey->daemon->reloader.failed, "error");
}

static void connections(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, survey->daemon->connection_count, NULL);
}

static void connection_limit(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, survey->daemon->connection_limit, NULL);
}

static void jobs(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, stats_of(survey)->jobs_completed, "ok");
    SAMPLE(samples, stats_of(survey)->jobs_failed, "error");
}

static void add_statuses(struct samples *samples, const char *source, const _Atomic uint64_t *counts) {
    for (int status = 0; status < STATS_STATUSES; status++)
        if (counts[status])
            SAMPLE(samples, counts[status], source, status_name((kiln_status)status));
}

static void errors(struct samples *samples, const struct survey *survey) {
    add_statuses(samples, "job", stats_of(survey)->job_errors);
    add_statuses(samples, "request", survey->daemon->request_errors);
    add_statuses(samples, "connection", survey->daemon->greeting_errors);
}

static void busy(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, (double)tenants_device_ns(&survey->daemon->tenants) / NS_PER_S, NULL);
}

static void yields(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, stats_of(survey)->yields, NULL);
}

static void plan_lookups(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, stats_of(survey)->plan_cache_hits, "hit");
    SAMPLE(samples, stats_of(survey)->plan_cache_misses, "miss");
}

static void memory(struct samples *samples, const struct survey *survey) {
    struct weights_totals weights = catalog_totals(&survey->daemon->catalog);
    SAMPLE(samples, store_of(survey)->bytes[BUFFER_DEVICE], "device");
    SAMPLE(samples, weights.in_use, "weights");
    SAMPLE(samples, weights.cached, "cached_weights");
    SAMPLE(samples, store_of(survey)->bytes[BUFFER_SCRATCH], "scratch");
    SAMPLE(samples, store_of(survey)->bytes[BUFFER_SHARED], "shared");
}

static void reserved(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, allocator_reserved(store_of(survey)->allocator), NULL);
}

static void memory_limits(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, allocator_limit(store_of(survey)->allocator), "device_memory");
    SAMPLE(samples, store_of(survey)->shared_limit, "shared_memory");
}

static void saved(struct samples *samples, const struct survey *survey) {
    SAMPLE(samples, catalog_totals(&survey->daemon->catalog).saved, NULL);
}

static const int64_t PASS_BOUNDS[STATS_PASS_SIZES] = {1, 2, 4, 8, 16, 32, 64};

static void pass_members(struct samples *samples, const struct survey *survey) {
    struct sample sample = {.value = (double)stats_of(survey)->pass_members};
    for (int i = 0; i < STATS_PASS_SIZES; i++)
        sample.counts[i] = stats_of(survey)->pass_sizes[i];
    samples_add(samples, &sample);
}

static void fallbacks(struct samples *samples, const struct survey *survey) {
    const struct engine *engine = survey->daemon->resources.engine;
    SAMPLE(samples, engine_fallbacks(engine, VARIANT_DISABLED), "variant_disabled");
    SAMPLE(samples, engine_fallbacks(engine, VARIANT_ABSENT), "library_absent");
    SAMPLE(samples, stats_of(survey)->turned_away, "pass_refused");
}

static void unavailable(struct samples *samples, const struct survey *survey) {
    const struct device *device = store_of(survey)->device;
    for (size_t i = 0; i < device->variant_count; i++) {
        const char *reason;
        enum variant_state state = engine_variant_state(survey->daemon->resources.engine, i, &reason);
        if (state == VARIANT_DISABLED || state == VARIANT_ABSENT)
            SAMPLE(samples, 1, device->variants[i]->name, state == VARIANT_ABSENT ? "absent" : "disabled");
    }
}

static void blas(struct samples *samples, const struct survey *survey) {
    enum library_state found = store_of(survey)->device->blas->state;
    for (enum library_state state = LIBRARY_UNTRIED; state <= LIBRARY_BROKEN; state++)
        SAMPLE(samples, state == found, library_state_name(state));
}

const struct metric DAEMON_METRICS[] = {
    {"kiln_info", METRIC_GAUGE, info, .help = "Always 1.", {"version", "device", "arch"}},
    {"kiln_health", METRIC_GAUGE, health, .help = "1 for the daemon's present state.", {"state"}},
    {"kiln_uptime_seconds", METRIC_GAUGE, uptime, .help = "Time since the last start or restart."},
    {"kiln_restarts_total", METRIC_COUNTER, restarts, .help = "Restarts after a fault, a hang or a crash."},
    {"kiln_reloads_total", METRIC_COUNTER, reloads, .help = "Reloads that have ended.", {"result"}},
    {"kiln_connections", METRIC_GAUGE, connections, .help = "Open connections."},
    {"kiln_connection_limit", METRIC_GAUGE, connection_limit,
     .help = "The most connections that may be open."},
    {"kiln_jobs_total", METRIC_COUNTER, jobs, .help = "Jobs that have completed.", {"result"}},
    {"kiln_errors_total",
     METRIC_COUNTER,
     errors,
     .help = "Jobs, control requests and attempts to connect that failed.",
     {"source", "status"}},
    {"kiln_device_busy_seconds_total", METRIC_COUNTER, busy, .help = "Time in which the device had work."},
    {"kiln_yields_total", METRIC_COUNTER, yields, .help = "Times that running work was stopped."},
    {"kiln_plan_lookups_total",
     METRIC_COUNTER,
     plan_lookups,
     .help = "Lookups in the plan caches.",
     {"result"}},
    {"kiln_memory_bytes",
     METRIC_GAUGE,
     memory,
     .help = "Memory in use. Stored weights count once.",
     {"kind"}},
    {"kiln_memory_reserved_bytes", METRIC_GAUGE, reserved,
     .help = "Device memory that is held, used or not."},
    {"kiln_memory_limit_bytes",
     METRIC_GAUGE,
     memory_limits,
     .help = "The daemon's limits on memory.",
     {"limit"}},
    {"kiln_weights_saved_bytes", METRIC_GAUGE, saved, .help = "Memory saved by storing equal weights once."},
    {"kiln_pass_members", METRIC_HISTOGRAM, pass_members, .help = "Runs in each pass.", .bounds = PASS_BOUNDS,
     STATS_PASS_SIZES, 1},
    {"kiln_fallbacks_total",
     METRIC_COUNTER,
     fallbacks,
     .help = "Plans that passed over the preferred kernel, and runs that a pass turned away.",
     {"cause"}},
    {"kiln_variant_unavailable",
     METRIC_GAUGE,
     unavailable,
     .help = "1 for each kernel that is out of use.",
     {"variant", "state"}},
    {"kiln_blas_state",
     METRIC_GAUGE,
     blas,
     .help = "1 for the present state of the vendor's BLAS.",
     {"state"}},
    {0},
};
