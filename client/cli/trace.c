/* `kiln trace` */
#include <limits.h>
#include <signal.h>

#include "client/cli/daemon.h"
#include "client/cli/file.h"
#include "client/cli/timeline.h"
#include "protocol/clock.h"

#define DEFAULT_SECONDS 2.0

struct outcome {
    size_t jobs;
    double dropped;
};

struct source {
    kiln_client *client;
    const char *device;
    struct outcome *outcome;
};

static bool ask(kiln_client *client, const char *action, json_t **answer, struct error *error) {
    const kiln_param field = {.name = "action", .type = KILN_VALUE_TEXT, .value.text = action};
    return daemon_administer(client, "trace", &field, 1, answer, error);
}

static bool write_timeline(FILE *stream, const void *content, struct error *error) {
    const struct source *source = content;
    struct timeline timeline = timeline_begin(stream, source->device);
    bool more = true;
    for (json_t *page; more && ask(source->client, "read", &page, error); json_decref(page)) {
        size_t index;
        const json_t *event;
        json_array_foreach(json_object_get(page, "events"), index, event) {
            timeline_add(&timeline, event);
        }
        *source->outcome = (struct outcome){timeline.jobs, member_number(page, "dropped")};
        more = member_number(page, "remaining") > 0;
    }
    timeline_end(&timeline);
    return !more;
}

/* Ctrl-C only ends the wait. */
static bool record(kiln_client *client, double seconds, struct error *error) {
    sigset_t interrupt, before;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    json_t *answer;
    if (!ask(client, "start", &answer, error))
        return false;
    json_decref(answer);
    sigprocmask(SIG_BLOCK, &interrupt, &before);
    printf("Tracing for %g s; Ctrl-C ends it sooner.\n", seconds);
    int64_t end = clock_ns() + (int64_t)(seconds * NS_PER_S), left;
    while ((left = end - clock_ns()) > 0 &&
           sigtimedwait(&interrupt, NULL, &(struct timespec){left / NS_PER_S, left % NS_PER_S}) != SIGINT)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return true;
}

static bool trace(kiln_client *client, const struct arguments *arguments, struct error *error) {
    const char *path = arguments->words[0];
    char resolved[PATH_MAX];
    struct outcome outcome = {0};
    json_t *device = NULL;
    if (!file_resolve_output(path, resolved, error))
        return file_blame("trace", path, error);
    bool written = daemon_query(client, "device", &device, error) &&
                   record(client, arguments->seconds > 0 ? arguments->seconds : DEFAULT_SECONDS, error) &&
                   (file_replace(resolved, write_timeline,
                                 &(struct source){client, member_text(device, "spec"), &outcome}, error) ||
                    file_blame("trace", path, error));
    json_decref(device);
    if (written)
        printf("Wrote the timeline of %zu jobs. Perfetto opens it.\n", outcome.jobs);
    if (written && outcome.dropped > 0)
        printf("The daemon's buffer filled, so the last %.0f events are missing.\n", outcome.dropped);
    return written;
}

static bool run(const struct arguments *arguments, struct error *error) {
    if (arguments->word_count != 1)
        return fail(error, KILN_INVALID_ARGUMENT, "trace takes the name of one file, but got %d",
                    arguments->word_count);
    return daemon_session(arguments, trace, error);
}

const struct command trace_command = {
    .name = "trace",
    .summary = "record a timeline of the device and of each connection",
    .options = OPTION_SECONDS,
    .run = run,
    .help = "Usage: kiln trace [--seconds S] FILE\n\n"
            "Records every tenant's jobs, turns, passes and yields, and writes them in Chrome's\n"
            "JSON trace format, which Perfetto opens. Only for root and the daemon's user.\n\n"
            "Options:\n"
            "  --seconds S  how long to record; 2 by default, and Ctrl-C ends it sooner\n\n"
            "Examples:\n"
            "  kiln trace trace.json\n"
            "  kiln trace --seconds 0.1 trace.json\n",
};
