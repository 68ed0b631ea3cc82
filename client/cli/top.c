/* `kiln top` */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/activity.h"
#include "client/cli/columns.h"
#include "client/cli/screen.h"
#include "protocol/clock.h"

enum {
    HEAD_ROWS = 6, /* with the headings */
    NARROWEST_NAME = 12,
    WIDEST_NUMBERS = 68, /* a longer name takes only the room beyond these */
};

static struct amount as_count(double value) {
    struct amount amount;
    snprintf(amount.text, sizeof amount.text, "%.*f", value > 0 && value < 1, value);
    return amount;
}

static struct amount as_percent(double part) {
    struct amount amount;
    snprintf(amount.text, sizeof amount.text, "%.0f%%", 100 * part);
    return amount;
}

static struct amount as_time(double microseconds) {
    return amount_of_time(microseconds * NS_PER_US);
}

/* A narrow terminal loses the last ones. */
static const struct column {
    const char *heading, *key;
    int width;
    struct amount (*format)(double value);
} COLUMNS[] = {
    {"USE", "device_use", 5, as_percent},
    {"JOBS/S", "jobs_per_s", 8, as_count},
    {"ERR/S", "errors_per_s", 7, as_count},
    {"WAIT50", "queue_p50_us", 9, as_time},
    {"WAIT99", "queue_p99_us", 9, as_time},
    {"RUN50", "run_p50_us", 9, as_time},
    {"RUN99", "run_p99_us", 9, as_time},
    {"DEVICE", "device_bytes", 11, amount_of_bytes},
    {"SHARED", "shared_bytes", 11, amount_of_bytes},
    {"CONNS", "connections", 6, as_count},
    {"OPEN", "open_jobs", 6, as_count},
};

#define BYTES(key) amount_of_bytes(member_number(activity, key)).text
#define COUNT(key) as_count(member_number(activity, key)).text

static void print_passes(FILE *out, const json_t *sizes) {
    const char *separator = " ";
    size_t index;
    const json_t *count;
    fputs("passes ", out);
    json_array_foreach(sizes, index, count) {
        if (json_number_value(count) == 0)
            continue;
        fprintf(out, "%s%.0f of %s%zu", separator, json_number_value(count), index > 1 ? "up to " : "",
                (size_t)1 << index);
        separator = ", ";
    }
    fputs(*separator == ' ' ? " none\n" : "\n", out);
}

static void print_head(FILE *out, const json_t *activity) {
    const char *reason = json_string_value(json_array_get(json_object_get(activity, "reasons"), 0));
    fprintf(out, "%-7s device %s busy; %s jobs/s, %s errors/s, %s yields/s%s%s\n",
            member_text(activity, "status"), as_percent(member_number(activity, "device_use")).text,
            COUNT("jobs_per_s"), COUNT("errors_per_s"), COUNT("yields_per_s"), reason ? "; " : "",
            reason ? reason : "");
    fprintf(out, "memory  %s of %s reserved; %s shared with %s connections\n", BYTES("reserved_bytes"),
            BYTES("device_memory_limit"), BYTES("shared_bytes"), COUNT("connections"));
    fprintf(out, "in use  %s buffers, %s scratch, %s weights (%s saved)\n", BYTES("device_bytes"),
            BYTES("scratch_bytes"), BYTES("weights_bytes"), BYTES("weights_saved_bytes"));
    print_passes(out, json_object_get(activity, "pass_sizes"));
    fputc('\n', out);
}

/* With no tenant, the headings. */
static void print_row(FILE *out, const json_t *tenant, int name_width, int columns) {
    const char *name = tenant ? member_text(tenant, "name") : "TENANT";
    bool is_cut = (int)strlen(name) > name_width;
    int used = fprintf(out, "%-*.*s%s", name_width - is_cut, name_width - is_cut, name, is_cut ? "+" : "");
    for (const struct column *column = COLUMNS;
         column < COLUMNS + sizeof COLUMNS / sizeof *COLUMNS && used + column->width <= columns; column++) {
        const json_t *value = json_object_get(tenant, column->key);
        struct amount amount = column->format(json_number_value(value));
        used += fprintf(out, " %*s", column->width - 1,
                        !tenant                 ? column->heading
                        : json_is_number(value) ? amount.text
                                                : "-");
    }
    fputc('\n', out);
}

static void print_activity(FILE *out, const json_t *activity, struct screen_size size) {
    const json_t *tenants = json_object_get(activity, "tenants");
    int count = (int)json_array_size(tenants), all = count + (int)member_number(activity, "left_out");
    int room = size.rows - HEAD_ROWS, name_width = NARROWEST_NAME;
    room -= all > count || all > room; /* for the line that says so */
    int shown = count < room ? count : room > 0 ? room : 0;
    for (int i = 0; i < shown; i++)
        while (name_width < (int)strlen(member_text(json_array_get(tenants, (size_t)i), "name")) &&
               name_width + WIDEST_NUMBERS < size.columns)
            name_width++;
    print_head(out, activity);
    print_row(out, NULL, name_width, size.columns);
    for (int i = 0; i < shown; i++)
        print_row(out, json_array_get(tenants, (size_t)i), name_width, size.columns);
    if (shown < all)
        fprintf(out, "and %d more\n", all - shown);
}

static void draw(const json_t *activity) {
    char *lines = NULL;
    size_t size;
    FILE *out = open_memstream(&lines, &size);
    if (!out)
        return;
    print_activity(out, activity, screen_size());
    if (fclose(out) == 0)
        screen_show(lines);
    free(lines);
}

static void print(const json_t *activity, const struct arguments *arguments) {
    if (arguments->json)
        json_dumpf(activity, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
    else
        print_activity(stdout, activity, (struct screen_size){INT_MAX, INT_MAX});
    if (arguments->json || !arguments->once)
        putchar('\n');
}

/* Shows `activity` meanwhile, unless it is NULL. False if the user quits. */
static bool await_reading(const json_t *activity, double seconds) {
    int64_t due = clock_ns() + (int64_t)(seconds * NS_PER_S);
    enum screen_event event;
    do {
        if (activity)
            draw(activity);
    } while ((event = screen_wait(due)) == SCREEN_STALE);
    return event == SCREEN_DUE;
}

static bool follow(kiln_client *client, const struct arguments *arguments, bool is_live,
                   struct error *error) {
    static const double FIRST_LIVE_SECONDS = 0.2;
    double seconds = arguments->seconds > 0 ? arguments->seconds : 1;
    json_t *reading, *activity = NULL;
    bool ok = activity_read(client, &reading, error);
    while (ok && !ferror(stdout) && !(arguments->once && activity) &&
           await_reading(is_live ? activity : NULL, is_live && !activity ? FIRST_LIVE_SECONDS : seconds)) {
        json_t *before = reading;
        json_decref(activity);
        ok = activity_read(client, &reading, error);
        activity = ok ? activity_between(before, reading) : NULL;
        json_decref(before);
        if (ok && !is_live)
            print(activity, arguments);
    }
    json_decref(reading);
    json_decref(activity);
    return ok;
}

static bool show(kiln_client *client, const struct arguments *arguments, struct error *error) {
    const char *terminal = getenv("TERM");
    bool is_live = !arguments->once && !arguments->json && isatty(STDOUT_FILENO) && terminal &&
                   strcmp(terminal, "dumb") != 0;
    if (is_live)
        screen_enter();
    bool ok = follow(client, arguments, is_live, error);
    if (is_live)
        screen_leave();
    return ok;
}

const struct command top_command = {
    .name = "top",
    .summary = "watch the device's use and each tenant's rates and latencies",
    .options = OPTION_JSON | OPTION_ONCE | OPTION_SECONDS,
    .session = show,
    .help = "Usage: kiln top [--seconds S] [--once] [--json]\n\n"
            "Shows what the daemon did in each interval, with the busiest tenant first. Root and the\n"
            "daemon's user see every tenant, and others their own. On a terminal, q quits.\n"
            "WAIT and RUN are the 50th and 99th percentiles of the jobs' times before and on the device.\n\n"
            "Options:\n"
            "  --seconds S  the interval; 1 by default\n"
            "  --once       print one interval and exit\n"
            "  --json       print each interval as one line of JSON\n\n"
            "Examples:\n"
            "  kiln top\n"
            "  kiln top --once --json --seconds 5\n",
};
