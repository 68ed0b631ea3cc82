/* The metrics of the tenants that a viewer may see. Those without a label of their own add up under one. */
#include <string.h>

#include "server/watch/survey.h"

typedef void tenant_reader(struct samples *samples, const struct tenant *tenant, const char *label);

static bool have_equal_labels(const struct sample *a, const struct sample *b) {
    for (int i = 0; i < METRIC_LABELS && a->labels[i]; i++)
        if (strcmp(a->labels[i], b->labels[i]) != 0)
            return false;
    return true;
}

/* Adds each sample from `first` on to an earlier one of those with its labels, if there is one. */
static void fold(struct samples *samples, size_t first) {
    size_t kept = first;
    for (size_t i = first; i < samples->count; i++) {
        const struct sample *sample = &samples->items[i];
        struct sample *into = &samples->items[first];
        while (into < &samples->items[kept] && !have_equal_labels(into, sample))
            into++;
        if (into == &samples->items[kept]) {
            samples->items[kept++] = *sample;
            continue;
        }
        into->value += sample->value;
        for (int j = 0; j <= HISTOGRAM_BOUNDS; j++)
            into->counts[j] += sample->counts[j];
    }
    samples->count = kept;
}

static void read_tenants(struct samples *samples, const struct survey *survey, tenant_reader *read) {
    const struct tenant *first = SLIST_FIRST(&survey->daemon->tenants);
    for (const struct tenant *each = first; each; each = SLIST_NEXT(each, link))
        if (each->ledger.labelled && viewer_sees(survey->viewer, each))
            read(samples, each, each->name);
    size_t labelled = samples->count;
    for (const struct tenant *each = first; each; each = SLIST_NEXT(each, link)) {
        if (each->ledger.labelled || !viewer_sees(survey->viewer, each))
            continue;
        read(samples, each, LABEL_OTHER);
        fold(samples, labelled);
    }
}

typedef void series_reader(struct sample *sample, const struct series *series);

static void read_series(struct samples *samples, const struct tenant *tenant, const char *label,
                        series_reader *read) {
    const struct series *other = &tenant->ledger.other;
    for (const struct series *each = tenant->ledger.series; each; each = each->next) {
        struct sample sample = {.labels = {label, each->op}};
        read(&sample, each);
        samples_add(samples, &sample);
    }
    if (!other->jobs && !other->device_ns)
        return;
    struct sample sample = {.labels = {label, LABEL_OTHER}};
    read(&sample, other);
    samples_add(samples, &sample);
}

/* Each defines a metric's `collect` from the reader called read_NAME. */
#define BY_TENANT(name)                                                                                      \
    static void name(struct samples *samples, const struct survey *survey) {                                 \
        read_tenants(samples, survey, read_##name);                                                          \
    }
#define BY_TENANT_AND_OP(name)                                                                               \
    static void read_##name(struct samples *samples, const struct tenant *tenant, const char *label) {       \
        read_series(samples, tenant, label, read_op_##name);                                                 \
    }                                                                                                        \
    BY_TENANT(name)

static void read_op_jobs(struct sample *sample, const struct series *series) {
    sample->value = (double)series->jobs;
}
BY_TENANT_AND_OP(jobs)

static void read_op_device_time(struct sample *sample, const struct series *series) {
    sample->value = (double)series->device_ns / NS_PER_S;
}
BY_TENANT_AND_OP(device_time)

static void read_histogram(struct sample *sample, const struct histogram *histogram) {
    sample->value = (double)histogram->sum_ns / NS_PER_S;
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++)
        sample->counts[i] = histogram->counts[i];
}

static void read_op_queue_time(struct sample *sample, const struct series *series) {
    read_histogram(sample, &series->queue);
}
BY_TENANT_AND_OP(queue_time)

static void read_op_run_time(struct sample *sample, const struct series *series) {
    read_histogram(sample, &series->run);
}
BY_TENANT_AND_OP(run_time)

static void read_errors(struct samples *samples, const struct tenant *tenant, const char *label) {
    for (int status = 0; status < STATS_STATUSES; status++)
        if (tenant->ledger.errors[status])
            SAMPLE(samples, tenant->ledger.errors[status], label, status_name((kiln_status)status));
}
BY_TENANT(errors)

static void read_connections(struct samples *samples, const struct tenant *tenant, const char *label) {
    SAMPLE(samples, tenant->connections, label);
}
BY_TENANT(connections)

static void read_open_jobs(struct samples *samples, const struct tenant *tenant, const char *label) {
    SAMPLE(samples, tenant->queued_jobs, label);
}
BY_TENANT(open_jobs)

static void read_memory(struct samples *samples, const struct tenant *tenant, const char *label) {
    SAMPLE(samples, tenant_device_bytes_less(tenant, tenant->weights.own + tenant->weights.shared), label,
           "device");
    SAMPLE(samples, tenant->weights.own, label, "own_weights");
    SAMPLE(samples, tenant->weights.shared, label, "shared_weights");
    SAMPLE(samples, tenant->shared_memory.used, label, "shared");
}
BY_TENANT(memory)

static void read_quotas(struct samples *samples, const struct tenant *tenant, const char *label) {
    const struct quota *quotas[] = {&tenant->device_memory, &tenant->shared_memory};
    for (size_t i = 0; tenant->ledger.labelled && i < sizeof quotas / sizeof(struct quota *); i++)
        if (quotas[i]->limit != CONFIG_UNLIMITED)
            SAMPLE(samples, quotas[i]->limit, label, quotas[i]->setting);
}
BY_TENANT(quotas)

#define TIME_BOUNDS HISTOGRAM_BOUND_NS, HISTOGRAM_BOUNDS, NS_PER_S

const struct metric TENANT_METRICS[] = {
    {"kiln_tenant_connections", METRIC_GAUGE, connections, .help = "Open connections.", {"tenant"}},
    {"kiln_tenant_open_jobs", METRIC_GAUGE, open_jobs, .help = "Jobs that wait or run.", {"tenant"}},
    {"kiln_tenant_memory_bytes",
     METRIC_GAUGE,
     memory,
     .help = "Memory that counts against its quotas.",
     {"tenant", "kind"}},
    {"kiln_tenant_quota_bytes", METRIC_GAUGE, quotas, .help = "Its quotas of memory.", {"tenant", "quota"}},
    {"kiln_tenant_errors_total", METRIC_COUNTER, errors, .help = "Jobs that failed.", {"tenant", "status"}},
    {"kiln_tenant_jobs_total",
     METRIC_COUNTER,
     jobs,
     .help = "Jobs that have completed or failed.",
     {"tenant", "op"}},
    {"kiln_tenant_device_seconds_total",
     METRIC_COUNTER,
     device_time,
     .help = "The device's time, counted as each job ends.",
     {"tenant", "op"}},
    {"kiln_tenant_queue_seconds",
     METRIC_HISTOGRAM,
     queue_time,
     .help = "From when a job is taken up until it first has the device.",
     {"tenant", "op"},
     TIME_BOUNDS},
    {"kiln_tenant_run_seconds",
     METRIC_HISTOGRAM,
     run_time,
     .help = "From when a job first has the device until it last has.",
     {"tenant", "op"},
     TIME_BOUNDS},
    {0},
};
