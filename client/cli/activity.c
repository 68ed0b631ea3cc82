#include "client/cli/activity.h"

#include <math.h>
#include <string.h>

#include "protocol/clock.h"

bool activity_read(kiln_client *client, json_t **reading, struct error *error) {
    static const char *const TOPICS[] = {"health", "tenants", "stats"};
    *reading = json_object();
    for (size_t i = 0; i < sizeof TOPICS / sizeof *TOPICS; i++) {
        json_t *answer;
        if (!daemon_query(client, TOPICS[i], &answer, error))
            return false;
        json_object_set_new(*reading, TOPICS[i], answer);
    }
    json_object_set_new(*reading, "ns", json_integer(clock_ns()));
    return true;
}

/* Two readings of one thing. The first is NULL for a tenant that is new. */
struct pair {
    const json_t *before, *after;
};

static struct pair within(struct pair pair, const char *key) {
    return (struct pair){json_object_get(pair.before, key), json_object_get(pair.after, key)};
}

static double growth(struct pair pair, const char *key) {
    return member_number(pair.after, key) - member_number(pair.before, key);
}

static double growth_at(struct pair lists, size_t index) {
    return json_number_value(json_array_get(lists.after, index)) -
           json_number_value(json_array_get(lists.before, index));
}

/* Times are taken to lie evenly within a bucket. Past the last bound, that is all that is known. */
static json_t *quantile_us(struct pair counts, const json_t *bounds, double part) {
    double total = 0, below = 0, lower = 0;
    for (size_t i = 0; i < json_array_size(counts.after); i++)
        total += growth_at(counts, i);
    if (total <= 0)
        return json_null();
    for (size_t i = 0; i < json_array_size(bounds); i++) {
        double count = growth_at(counts, i), upper = json_number_value(json_array_get(bounds, i));
        if (below + count >= part * total)
            return json_real((lower + (upper - lower) * (part * total - below) / count) / NS_PER_US);
        below += count;
        lower = upper;
    }
    return json_real(lower / NS_PER_US);
}

static void set_real(json_t *object, const char *key, double value) {
    json_object_set_new(object, key, json_real(value));
}

static void copy(json_t *object, const char *key, const json_t *from) {
    json_object_set(object, key, json_object_get(from, key));
}

static void copy_use(json_t *object, const char *key, const json_t *tenant, const char *quota) {
    json_object_set(object, key, json_object_get(json_object_get(tenant, quota), "used"));
}

static double device_use(struct pair pair, double seconds) {
    return fmin(growth(pair, "device_ns") / NS_PER_S / seconds, 1);
}

static json_t *tenant_between(struct pair tenant, const json_t *bounds, double seconds) {
    struct pair queue = within(within(tenant, "queue"), "counts"),
                run = within(within(tenant, "run"), "counts");
    json_t *row = json_object();
    copy(row, "name", tenant.after);
    copy_use(row, "connections", tenant.after, "connections");
    copy_use(row, "open_jobs", tenant.after, "queue_depth");
    copy_use(row, "device_bytes", tenant.after, "device_memory");
    copy_use(row, "shared_bytes", tenant.after, "shared_memory");
    set_real(row, "device_use", device_use(tenant, seconds));
    set_real(row, "jobs_per_s", growth(tenant, "jobs") / seconds);
    set_real(row, "errors_per_s", growth(tenant, "errors") / seconds);
    json_object_set_new(row, "queue_p50_us", quantile_us(queue, bounds, 0.5));
    json_object_set_new(row, "queue_p99_us", quantile_us(queue, bounds, 0.99));
    json_object_set_new(row, "run_p50_us", quantile_us(run, bounds, 0.5));
    json_object_set_new(row, "run_p99_us", quantile_us(run, bounds, 0.99));
    return row;
}

static void insert_by_use(json_t *rows, json_t *row) {
    size_t at = 0;
    while (at < json_array_size(rows) &&
           member_number(json_array_get(rows, at), "device_use") >= member_number(row, "device_use"))
        at++;
    json_array_insert_new(rows, at, row);
}

static json_t *tenants_between(struct pair answers, double seconds) {
    struct pair lists = within(answers, "tenants");
    json_t *rows = json_array();
    size_t index;
    const json_t *tenant;
    json_array_foreach(lists.after, index, tenant) {
        const json_t *before = find_named(lists.before, member_text(tenant, "name"));
        /* One that was left out is not new, so its counters did not start at zero. */
        before = !before && member_number(answers.before, "left_out") > 0 ? tenant : before;
        insert_by_use(rows, tenant_between((struct pair){before, tenant},
                                           json_object_get(answers.after, "bounds_ns"), seconds));
    }
    return rows;
}

static json_t *pass_sizes_between(struct pair sizes) {
    json_t *counts = json_array();
    for (size_t i = 0; i < json_array_size(sizes.after); i++)
        json_array_append_new(counts, json_integer((json_int_t)growth_at(sizes, i)));
    return counts;
}

json_t *activity_between(const json_t *before, const json_t *after) {
    static const char *const GAUGES[] = {"connections",    "device_bytes",       "weights_bytes",
                                         "scratch_bytes",  "shared_bytes",       "weights_saved_bytes",
                                         "reserved_bytes", "device_memory_limit"};
    struct pair readings = {before, after}, stats = within(readings, "stats");
    double seconds = growth(readings, "ns") / NS_PER_S, errors = growth(stats, "jobs_failed");
    json_t *activity = json_object();
    copy(activity, "status", json_object_get(after, "health"));
    copy(activity, "reasons", json_object_get(after, "health"));
    set_real(activity, "seconds", seconds);
    set_real(activity, "device_use", device_use(stats, seconds));
    set_real(activity, "jobs_per_s", (growth(stats, "jobs_completed") + errors) / seconds);
    set_real(activity, "errors_per_s", errors / seconds);
    set_real(activity, "yields_per_s", growth(stats, "yields") / seconds);
    for (size_t i = 0; i < sizeof GAUGES / sizeof *GAUGES; i++)
        copy(activity, GAUGES[i], stats.after);
    json_object_set_new(activity, "pass_sizes",
                        pass_sizes_between(within(within(stats, "merging"), "pass_sizes")));
    json_object_set_new(activity, "tenants", tenants_between(within(readings, "tenants"), seconds));
    copy(activity, "left_out", json_object_get(after, "tenants"));
    return activity;
}
