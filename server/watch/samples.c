#include "server/watch/samples.h"

#include <inttypes.h>
#include <stdlib.h>

#include "protocol/bounds.h"

static const char *const TYPE_NAMES[] = {
    [METRIC_COUNTER] = "counter", [METRIC_GAUGE] = "gauge", [METRIC_HISTOGRAM] = "histogram"};

typedef char label_text[4 * LIMIT_NAME_BYTES + 1];

void samples_add(struct samples *samples, const struct sample *sample) {
    if (samples->count == samples->capacity) {
        size_t capacity = 2 * samples->capacity + 8;
        struct sample *items = realloc(samples->items, capacity * sizeof *items);
        if (!items) {
            samples->incomplete = true;
            return;
        }
        samples->items = items;
        samples->capacity = capacity;
    }
    samples->items[samples->count++] = *sample;
}

static size_t label_count(const struct metric *metric) {
    size_t count = 0;
    while (count < METRIC_LABELS && metric->labels[count])
        count++;
    return count;
}

static double bound_of(const struct metric *metric, int index) {
    return (double)metric->bounds[index] / metric->bounds_per_unit;
}

/* The format needs valid UTF-8, and has no escape for most control characters, so those become \xNN first. */
static char *append_label(char *end, const char *name, const char *value) {
    label_text text;
    text_escape(text, sizeof text, value);
    end += sprintf(end, ",%s=\"", name);
    for (const char *each = text; *each; each++) {
        if (*each == '"' || *each == '\\')
            *end++ = '\\';
        *end++ = *each;
    }
    return end + sprintf(end, "\"");
}

static void print_line(FILE *out, const char *name, const char *suffix, const char *labels, double value) {
    fprintf(out, *labels ? "%s%s{%s} %.15g\n" : "%s%s%s %.15g\n", name, suffix, labels, value);
}

static void print_histogram(FILE *out, const struct metric *metric, const struct sample *sample,
                            const char *labels) {
    uint64_t total = 0;
    for (int i = 0; i <= metric->bound_count; i++) {
        char bound[32] = "+Inf";
        if (i < metric->bound_count)
            snprintf(bound, sizeof bound, "%g", bound_of(metric, i));
        total += sample->counts[i];
        fprintf(out, "%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", metric->name, labels, *labels ? "," : "",
                bound, total);
    }
    print_line(out, metric->name, "_sum", labels, sample->value);
    print_line(out, metric->name, "_count", labels, (double)total);
}

void samples_print(const struct samples *samples, FILE *out) {
    const struct metric *metric = samples->metric;
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
            TYPE_NAMES[metric->type]);
    for (size_t i = 0; i < samples->count; i++) {
        const struct sample *sample = &samples->items[i];
        char listed[METRIC_LABELS * (2 * sizeof(label_text) + LIMIT_NAME_BYTES)] = ",", *end = listed;
        for (size_t j = 0; j < label_count(metric); j++)
            end = append_label(end, metric->labels[j], sample->labels[j]);
        const char *labels = listed + 1; /* past the first comma */
        if (metric->type == METRIC_HISTOGRAM)
            print_histogram(out, metric, sample, labels);
        else
            print_line(out, metric->name, "", labels, sample->value);
    }
}

static size_t sample_width(const struct metric *metric) {
    return label_count(metric) + 1 + (metric->type == METRIC_HISTOGRAM ? (size_t)metric->bound_count + 1 : 0);
}

static void put_sample(struct writer *writer, const struct metric *metric, const struct sample *sample) {
    put_array(writer, NULL, sample_width(metric));
    for (size_t i = 0; i < label_count(metric); i++) {
        label_text text;
        text_escape(text, sizeof text, sample->labels[i]);
        put_text(writer, NULL, text);
    }
    uint64_t whole = (uint64_t)sample->value;
    (double)whole == sample->value ? put_uint(writer, NULL, whole) : put_real(writer, NULL, sample->value);
    for (int i = 0; metric->type == METRIC_HISTOGRAM && i <= metric->bound_count; i++)
        put_uint(writer, NULL, sample->counts[i]);
}

void samples_put(const struct samples *samples, struct writer *writer) {
    const struct metric *metric = samples->metric;
    put_map(writer, metric->name, 5);
    put_text(writer, "type", TYPE_NAMES[metric->type]);
    put_text(writer, "help", metric->help);
    put_array(writer, "labels", label_count(metric));
    for (size_t i = 0; i < label_count(metric); i++)
        put_text(writer, NULL, metric->labels[i]);
    put_array(writer, "bounds", (size_t)metric->bound_count);
    for (int i = 0; i < metric->bound_count; i++)
        put_real(writer, NULL, bound_of(metric, i));
    put_array(writer, "samples", samples->count);
    for (size_t i = 0; i < samples->count; i++)
        put_sample(writer, metric, &samples->items[i]);
}

size_t samples_values(const struct samples *samples) {
    const struct metric *metric = samples->metric;
    size_t head = 2 + 2 * 5 + label_count(metric) + (size_t)metric->bound_count;
    return head + samples->count * (1 + sample_width(metric));
}
