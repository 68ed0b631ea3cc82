/* One metric's samples at one moment, and their two forms: Prometheus's text and a message. */
#ifndef KILN_SERVER_WATCH_SAMPLES_H
#define KILN_SERVER_WATCH_SAMPLES_H

#include <stdio.h>

#include "protocol/writer.h"
#include "server/watch/ledger.h"

enum {
    METRIC_LABELS = 3
};

enum metric_type {
    METRIC_COUNTER,
    METRIC_GAUGE,
    METRIC_HISTOGRAM
};

struct samples;
struct survey;

struct metric {
    const char *name;
    enum metric_type type;
    void (*collect)(struct samples *samples, const struct survey *survey);
    const char *help;
    const char *labels[METRIC_LABELS];

    /* Of a histogram */
    const int64_t *bounds;
    int bound_count;
    double bounds_per_unit;
};

struct sample {
    const char *labels[METRIC_LABELS];     /* any text, which must outlast the sample */
    double value;                          /* a histogram's sum */
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* as in struct histogram */
};

/* Set `metric` and zero the rest. Free `items` afterwards. */
struct samples {
    const struct metric *metric;
    struct sample *items;
    size_t count, capacity;
    bool incomplete; /* memory ran out */
};

#define SAMPLE(samples, number, ...)                                                                         \
    samples_add((samples), &(struct sample){.labels = {__VA_ARGS__}, .value = (double)(number)})
void samples_add(struct samples *samples, const struct sample *sample);

void samples_print(const struct samples *samples, FILE *out);

/* The second says how many values the first writes, as LIMIT_VALUES counts them. */
void samples_put(const struct samples *samples, struct writer *writer);
size_t samples_values(const struct samples *samples);

#endif
