#include "server/watch/metrics.h"

#include <stdlib.h>
#include <string.h>

#include "server/watch/survey.h"
#include "server/watch/tenant_list.h"

enum {
    MOST_METRICS = 64,
    /* For the rest of a reply, with the names of the metrics that are left out. */
    SPARE_VALUES = 16 + MOST_METRICS,
    SPARE_BYTES = SPARE_VALUES * LIMIT_NAME_BYTES,
};

struct collection {
    struct samples metrics[MOST_METRICS];
    size_t count;
};

/* All of them, or the one with that name. Clear the collection whatever comes of it. */
static bool collect(struct daemon *daemon, struct viewer viewer, const char *name,
                    struct collection *collection) {
    const struct metric *const lists[] = {DAEMON_METRICS, TENANT_METRICS, NULL};
    bool complete = true;
    weigh_tenants(daemon);
    for (const struct metric *const *list = lists; *list; list++) {
        for (const struct metric *metric = *list; metric->name && collection->count < MOST_METRICS;
             metric++) {
            if (*name && strcmp(name, metric->name) != 0)
                continue;
            struct samples *samples = &collection->metrics[collection->count++];
            samples->metric = metric;
            metric->collect(samples, &(struct survey){daemon, viewer});
            complete &= !samples->incomplete;
        }
    }
    return complete;
}

static void clear(struct collection *collection) {
    for (size_t i = 0; i < collection->count; i++)
        free(collection->metrics[i].items);
}

bool metrics_print(struct daemon *daemon, struct viewer viewer, FILE *out) {
    struct collection collection = {0};
    bool complete = collect(daemon, viewer, "", &collection);
    for (size_t i = 0; complete && i < collection.count; i++)
        samples_print(&collection.metrics[i], out);
    clear(&collection);
    return complete;
}

/* How many of them, from the first, fit in one reply. Any one does. */
static size_t count_fitting(const struct collection *collection) {
    struct writer measure;
    size_t fitting = 0, values = SPARE_VALUES;
    char none;
    writer_init(&measure, &none, 0);
    for (; fitting < collection->count; fitting++) {
        samples_put(&collection->metrics[fitting], &measure);
        values += samples_values(&collection->metrics[fitting]);
        if (values > LIMIT_VALUES || measure.size + SPARE_BYTES > LIMIT_REPLY_BYTES)
            break;
    }
    return fitting;
}

static void put_collection(struct writer *writer, const struct collection *collection) {
    size_t fitting = count_fitting(collection);
    put_map(writer, NULL, 2);
    put_array(writer, "left_out", collection->count - fitting);
    for (size_t i = fitting; i < collection->count; i++)
        put_text(writer, NULL, collection->metrics[i].metric->name);
    put_map(writer, "metrics", fitting);
    for (size_t i = 0; i < fitting; i++)
        samples_put(&collection->metrics[i], writer);
}

bool start_metrics(struct request *request) {
    struct error *error = &request->error;
    struct collection collection = {0};
    wire_name name = "";
    bool found = message_read(&request->message.data, error, OPTIONAL("name", FIELD_NAME, name)) &&
                 (collect(request->daemon, viewer_of(request), name, &collection) ||
                  fail(error, KILN_OUT_OF_MEMORY, "no host memory for the metrics")) &&
                 (collection.count > 0 || fail(error, KILN_NOT_FOUND, "there is no metric '%s'", name));
    if (found) {
        put_collection(request_result(request), &collection);
        request_succeed(request);
    }
    clear(&collection);
    return found;
}
