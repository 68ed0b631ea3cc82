/* What the CPU's benchmarks share. Any failure ends the process. */
#ifndef KILN_TESTS_BENCH_CPU_TIMING_H
#define KILN_TESTS_BENCH_CPU_TIMING_H

#include "kernels/core/plan.h"

enum {
    BENCH_MAX_COPIES = 32
};

void require(bool ok, const struct error *error);

/* An option's value, from 1 to `most`. */
int parse_count(const char *text, int most);

/* How many copies of `size` bytes to take turns among, so that none is found in a cache. */
int copies_past_cache(size_t size);

/* Returns when the plan has run. */
void run_plan(struct queue *queue, const struct plan *plan, void *cursors);

/* The median seconds of a short burst of back-to-back runs, which starts once all threads are at rest. */
double time_burst(void (*run)(void *context), void *context);

/* Sorts the values. */
double median(double *values, int count);

#endif
