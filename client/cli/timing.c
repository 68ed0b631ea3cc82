#include "client/cli/timing.h"

#include <math.h>
#include <stdlib.h>

double seconds_on(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) == 0 ? (double)now.tv_sec + (double)now.tv_nsec * 1e-9 : NAN;
}

double seconds_now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

void sleep_seconds(double seconds) {
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double percentile(double *samples, size_t count, size_t percent) {
    qsort(samples, count, sizeof *samples, compare);
    return samples[(count * percent + 99) / 100 - 1];
}
