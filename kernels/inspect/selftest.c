/* The selftest's supervisor. It never opens the device, so it outlives a kernel that kills its process. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "kernels/inspect/inspect.h"
#include "protocol/child.h"
#include "protocol/json_member.h"

enum {
    REPORT_FORMAT = 1,
    SILENCE_LIMIT_SECONDS = 300,
};

struct selftest {
    const char *device;
    const struct data_dirs *dirs;
    json_t *introduction; /* the first worker's first line */
    json_t *results;
};

/* NULL once the worker has ended or hangs. */
static json_t *next_line(struct reporter *worker) {
    char line[64 << 10];
    return reporter_read_line(worker, line, sizeof line) ? json_loads(line, 0, NULL) : NULL;
}

/* NULL after the last. */
static const char *next_variant(const struct selftest *test) {
    return json_string_value(
        json_array_get(json_object_get(test->introduction, "variants"), json_array_size(test->results)));
}

/* A path may hold the name of a user. */
static json_t *without_paths(const char *detail) {
    const char *path = strstr(detail, " /"), *cause = strrchr(detail, ':');
    if (!path)
        return json_string(detail);
    bool has_cause = cause && cause > strrchr(detail, '/');
    return json_sprintf("%.*s (a file)%s", (int)(path - detail), detail, has_cause ? cause : "");
}

static void record(struct selftest *test, const char *verdict, json_int_t yields, const char *detail) {
    printf("%-24s %-9s %4lld yields%s%s\n", next_variant(test), verdict, (long long)yields,
           *detail ? "  " : "", detail);
    json_array_append_new(test->results,
                          json_pack("{s:s, s:s, s:I, s:o}", "name", next_variant(test), "verdict", verdict,
                                    "yields", yields, "detail", without_paths(detail)));
}

static void introduce(struct selftest *test, json_t *line) {
    const json_t *device = json_object_get(line, "device");
    test->introduction = json_incref(line);
    if (*member_text(line, "skipped"))
        printf("No usable GPU, so the CPU is checked: %s\n", member_text(line, "skipped"));
    printf("%s: %s (%s)\n", member_text(device, "spec"), member_text(device, "name"),
           member_text(device, "arch"));
}

/* Returns whether the worker ended of its own accord, having lost the device. */
static bool record_lines(struct selftest *test, struct reporter *worker) {
    bool lost = false;
    for (json_t *line; next_variant(test) && (line = next_line(worker)); json_decref(line)) {
        lost = strcmp(member_text(line, "verdict"), "lost") == 0;
        record(test, member_text(line, "verdict"), json_integer_value(json_object_get(line, "yields")),
               member_text(line, "detail"));
    }
    return lost;
}

/* Settles at least one variant, or fails because the device does not open. */
static bool run_worker(struct selftest *test, struct error *error) {
    struct reporter worker;
    if (!reporter_start(&worker, SILENCE_LIMIT_SECONDS, error))
        return false;
    if (worker.pid == 0)
        selftest_work(test->device, json_array_size(test->results), test->dirs, worker.fd);
    json_t *first = next_line(&worker);
    bool opened = json_object_get(first, "device") != NULL;
    if (opened && !test->introduction)
        introduce(test, first);
    /* With "auto", a GPU that is gone would leave the CPU to answer for it. */
    if (opened)
        test->device = member_text(json_object_get(test->introduction, "device"), "spec");
    bool lost = opened && record_lines(test, &worker);
    reporter_end(&worker, error);
    if (opened && !lost && next_variant(test))
        record(test, worker.hung ? "hung" : "crashed", 0, error->message);
    if (!first)
        error_prefix(error, "opening the device");
    else if (!opened)
        error_set(error, (kiln_status)json_integer_value(json_object_get(first, "status")), "%s",
                  member_text(first, "error"));
    json_decref(first);
    return opened;
}

static bool run_workers(struct selftest *test, struct error *error) {
    if (!run_worker(test, error))
        return false;
    while (next_variant(test) && run_worker(test, error))
        continue;
    while (next_variant(test))
        record(test, "unchecked", 0, error->message);
    return true;
}

static size_t count_of(const json_t *results, const char *verdict) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(results); i++)
        count += strcmp(member_text(json_array_get(results, i), "verdict"), verdict) == 0;
    return count;
}

static bool write_report(const struct selftest *test, const char *path, struct error *error) {
    struct utsname system = {0};
    uname(&system);
    size_t right = count_of(test->results, "right"),
           count = json_array_size(test->results) - count_of(test->results, "absent");
    bool passed = count > 0 && right == count;
    json_t *report =
        json_pack("{s:i, s:s, s:s, s:O, s:b, s:O}", "format", REPORT_FORMAT, "kiln", KILN_VERSION, "linux",
                  system.release, "device", json_object_get(test->introduction, "device"), "passed", passed,
                  "variants", test->results);
    bool written = json_dump_file(report, path, JSON_INDENT(2)) == 0 ||
                   fail(error, KILN_BAD_FILE, "cannot write the report to %s: %s", path, strerror(errno));
    json_decref(report);
    if (!written)
        return false;
    char shown[ERROR_MESSAGE_SIZE];
    text_escape(shown, sizeof shown, path);
    printf("%zu of %zu variants are right. The report is in %s\n", right, count, shown);
    return passed || fail(error, KILN_BAD_VARIANT, "the selftest failed; please send us the report");
}

bool inspect_selftest(const char *device, const char *report_path, const struct data_dirs *dirs,
                      struct error *error) {
    struct selftest test = {.device = device, .dirs = dirs, .results = json_array()};
    bool ok = run_workers(&test, error) && write_report(&test, report_path, error);
    json_decref(test.introduction);
    json_decref(test.results);
    return ok;
}
