#include "tests/bench/cpu_timing.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kernels/core/arithmetic.h"
#include "kernels/table/forced.h"

enum {
    MAX_BURST_RUNS = 64,
    TIME_LIMIT_SECONDS = 120,
};

static const double WARM_UP_SECONDS = 0.02, BURST_SECONDS = 0.04;

void require(bool ok, const struct error *error) {
    if (ok)
        return;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, error->message);
    exit(1);
}

int parse_count(const char *text, int most) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > most) {
        fprintf(stderr, "%s: \"%s\" is not a number from 1 to %d\n", program_invocation_short_name, text,
                most);
        exit(2);
    }
    return (int)value;
}

int copies_past_cache(size_t size) {
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return (int)clamp(divide_up(4 * (int64_t)cache, (int64_t)size), 2, BENCH_MAX_COPIES);
}

void run_plan(struct queue *queue, const struct plan *plan, void *cursors) {
    struct queue_progress progress;
    struct error error;
    uint64_t ticket = 0;
    for (size_t i = 0; i < plan->launch_count; i++)
        require(queue->ops->launch(queue, plan->launches[i], (uintptr_t)cursors, false, &ticket, &error),
                &error);
    require(queue_wait(queue, ticket, TIME_LIMIT_SECONDS, &progress, &error), &error);
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Both sides' workers spin for a while after a run, which would take cores from the other side. */
static void wait_until_idle(void) {
    const struct timespec nap = {.tv_nsec = 12000000}; /* over a scheduler tick, so that time is booked */
    for (int naps = 0; naps < 100; naps++) {
        double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
        nanosleep(&nap, NULL);
        if (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before < 1e-3)
            return;
    }
    fprintf(stderr, "%s: idle threads keep spinning, which spoils the figures\n",
            program_invocation_short_name);
}

double time_burst(void (*run)(void *context), void *context) {
    wait_until_idle();
    double times[MAX_BURST_RUNS], start = seconds_on(CLOCK_MONOTONIC);
    do
        run(context);
    while (seconds_on(CLOCK_MONOTONIC) - start < WARM_UP_SECONDS);
    int count = 0;
    double total = 0;
    while (count < MAX_BURST_RUNS && total < BURST_SECONDS) {
        start = seconds_on(CLOCK_MONOTONIC);
        run(context);
        times[count] = seconds_on(CLOCK_MONOTONIC) - start;
        total += times[count++];
    }
    return median(times, count);
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
