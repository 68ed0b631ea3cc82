#include "server/watch/ledger.h"

#include <stdlib.h>

const int64_t HISTOGRAM_BOUND_NS[HISTOGRAM_BOUNDS] = {
    5000,      10000,     25000,      50000,      100000,      250000,     500000,
    1000000,   2500000,   5000000,    10000000,   25000000,    50000000,   100000000,
    250000000, 500000000, 1000000000, 2500000000, 10000000000, 60000000000};

struct series *ledger_series(struct ledger *ledger, const char *op, struct stats *stats) {
    for (struct series *each = ledger->series; each; each = each->next)
        if (each->op == op)
            return each;
    struct series *made =
        ledger->labelled && stats->series < LABELLED_SERIES ? calloc(1, sizeof *made) : NULL;
    if (!made)
        return &ledger->other;
    stats_count(&stats->series);
    made->op = op;
    made->next = ledger->series;
    ledger->series = made;
    return made;
}

static void observe(struct histogram *histogram, int64_t ns) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && ns > HISTOGRAM_BOUND_NS[bucket])
        bucket++;
    stats_count(&histogram->counts[bucket]);
    stats_add(&histogram->sum_ns, (uint64_t)ns);
}

void ledger_enter(struct ledger *ledger, struct series *series, const struct job_times *times,
                  kiln_status status) {
    stats_count(&series->jobs);
    if (status != KILN_OK)
        stats_count_status(ledger->errors, status);
    if (!times->began)
        return;
    stats_add(&series->device_ns, (uint64_t)times->device_ns);
    observe(&series->queue, times->began - times->admitted);
    observe(&series->run, times->ended - times->began);
}

static void histogram_add(struct histogram *total, const struct histogram *histogram) {
    stats_add(&total->sum_ns, histogram->sum_ns);
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++)
        stats_add(&total->counts[i], histogram->counts[i]);
}

static void series_add(struct series *total, const struct series *series) {
    stats_add(&total->jobs, series->jobs);
    stats_add(&total->device_ns, series->device_ns);
    histogram_add(&total->queue, &series->queue);
    histogram_add(&total->run, &series->run);
}

void ledger_sum(struct series *total, const struct ledger *ledger) {
    series_add(total, &ledger->other);
    for (const struct series *each = ledger->series; each; each = each->next)
        series_add(total, each);
}

uint64_t ledger_errors(const struct ledger *ledger) {
    uint64_t total = 0;
    for (int i = 0; i < STATS_STATUSES; i++)
        total += ledger->errors[i];
    return total;
}

void ledger_clear(struct ledger *ledger) {
    for (struct series *each; (each = ledger->series);) {
        ledger->series = each->next;
        free(each);
    }
}
