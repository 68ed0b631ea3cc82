/* Clocks and percentiles for the benchmarks. */
#ifndef KILN_CLI_TIMING_H
#define KILN_CLI_TIMING_H

#include <stddef.h>
#include <time.h>

double seconds_on(clockid_t clock);

/* On the monotonic clock, which all processes share. */
double seconds_now(void);

void sleep_seconds(double seconds);

/* By nearest rank. Sorts the samples, of which there is at least one. */
double percentile(double *samples, size_t count, size_t percent);

#endif
