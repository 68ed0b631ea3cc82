/* `kiln status`: the daemon's health, device and counters. */
#include <math.h>
#include <string.h>

#include "client/cli/daemon.h"

static double mebibytes(const json_t *object, const char *key) {
    return member_number(object, key) / (1 << 20);
}

static void print_health(const json_t *health) {
    printf("status     %s\n", member_text(health, "status"));
    size_t index;
    const json_t *reason;
    json_array_foreach(json_object_get(health, "reasons"), index, reason) {
        if (json_is_string(reason))
            printf("           %s\n", json_string_value(reason));
    }
    printf("daemon     kilnd %s, pid %.0f, up %.0f s\n", member_text(health, "version"),
           member_number(health, "pid"), member_number(health, "uptime_s"));
}

static void print_blas(const json_t *blas) {
    const char *state = member_text(blas, "state"), *detail = member_text(blas, "detail");
    if (strcmp(state, "ready") == 0)
        printf("blas       %s\n", detail);
    else if (*detail)
        printf("blas       %s, so kiln's own kernels serve: %s\n", state, detail);
    else if (*state)
        printf("blas       %s\n",
               strcmp(state, "untried") == 0 ? "not loaded, as no job has needed it" : state);
}

static void print_load(const json_t *stats) {
    printf("tenants    %.0f connections, %.0f buffers\n", member_number(stats, "connections"),
           member_number(stats, "buffers"));
    printf("jobs       %.0f completed, %.0f failed, %.0f yields; plans: %.0f cached, %.0f made\n",
           member_number(stats, "jobs_completed"), member_number(stats, "jobs_failed"),
           member_number(stats, "yields"), member_number(stats, "plan_cache_hits"),
           member_number(stats, "plan_cache_misses"));
    printf("memory     MiB: %.1f shared, %.1f device, %.1f weights, %.1f scratch; %.1f reserved\n",
           mebibytes(stats, "shared_bytes"), mebibytes(stats, "device_bytes"),
           mebibytes(stats, "weights_bytes"), mebibytes(stats, "scratch_bytes"),
           mebibytes(stats, "reserved_bytes"));
    printf("weights    MiB: %.1f in use, %.1f cached, %.1f saved by sharing\n",
           mebibytes(stats, "weights_bytes"), mebibytes(stats, "weights_cached_bytes"),
           mebibytes(stats, "weights_saved_bytes"));
}

static void print_merging(const json_t *merging) {
    printf("merging    %.0f runs merged; %.0f passes", member_number(merging, "merged_runs"),
           member_number(merging, "passes"));
    const char *separator = ":";
    size_t index;
    const json_t *count;
    json_array_foreach(json_object_get(merging, "pass_sizes"), index, count) {
        if (json_number_value(count) == 0)
            continue;
        printf("%s %.0f of %s%.0f", separator, json_number_value(count), index > 1 ? "up to " : "",
               ldexp(1, (int)index));
        separator = ",";
    }
    putchar('\n');
}

static void print_variant(const json_t *variant, const json_t *jobs) {
    const char *name = member_text(variant, "name"), *reason = member_text(variant, "reason");
    printf("%-32s %-9s %10.0f", name, member_text(variant, "state"), member_number(jobs, name));
    size_t index;
    const json_t *knob;
    json_array_foreach(json_object_get(variant, "launch"), index, knob) {
        printf("  %s=%.0f (%.0f..%.0f)", member_text(knob, "name"), member_number(knob, "default"),
               member_number(knob, "min"), member_number(knob, "max"));
    }
    printf("%s%s\n", *reason ? "\n  " : "", reason);
}

static void print_report(const json_t *report) {
    const json_t *device = json_object_get(report, "device"), *stats = json_object_get(report, "stats");
    print_health(json_object_get(report, "health"));
    printf("device     %s: %s (%s), %.0f units, %.0f MiB\n", member_text(device, "spec"),
           member_text(device, "name"), member_text(device, "arch"), member_number(device, "units"),
           mebibytes(device, "memory_bytes"));
    print_blas(json_object_get(json_object_get(report, "health"), "blas"));
    print_load(stats);
    print_merging(json_object_get(stats, "merging"));
    printf("\n%-32s %-9s %10s  %s\n", "variant", "state", "jobs", "launch parameters");
    size_t index;
    const json_t *variant;
    json_array_foreach(json_object_get(device, "variants"), index, variant) {
        print_variant(variant, json_object_get(stats, "variants"));
    }
}

static bool add_answer(kiln_client *client, const char *topic, json_t *report, struct error *error) {
    json_t *answer;
    return daemon_query(client, topic, &answer, error) &&
           (json_object_set_new(report, topic, answer) == 0 ||
            fail(error, KILN_OUT_OF_MEMORY, "no memory for the report"));
}

static bool check_serving(const json_t *report, struct error *error) {
    const char *status = member_text(json_object_get(report, "health"), "status");
    return strcmp(status, "ready") == 0 || strcmp(status, "degraded") == 0 ||
           fail(error, KILN_SHUTTING_DOWN, "the daemon is %s, and takes no new work", status);
}

static bool show(kiln_client *client, const struct arguments *arguments, struct error *error) {
    json_t *report = json_object();
    bool ok = add_answer(client, "health", report, error) && add_answer(client, "device", report, error) &&
              add_answer(client, "stats", report, error);
    if (ok)
        (arguments->json ? print_json : print_report)(report);
    ok = ok && check_serving(report, error);
    json_decref(report);
    return ok;
}

const struct command status_command = {
    .name = "status",
    .summary = "show the daemon's health, device and counters",
    .options = OPTION_JSON,
    .session = show,
    .help = "Usage: kiln status [--json]\n\n"
            "Shows the daemon's health, device, counters and kernel variants.\n"
            "Exits 0 only while the daemon serves: when it is ready or degraded.\n\n"
            "Examples:\n"
            "  kiln status\n"
            "  kiln status --json --socket /tmp/kiln\n",
};
