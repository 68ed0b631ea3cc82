/* One benchmark cell's data, and timed runs of kiln and OpenBLAS on it. Any failure ends the process. */
#ifndef KILN_TESTS_BENCH_CPU_WORKLOAD_H
#define KILN_TESTS_BENCH_CPU_WORKLOAD_H

#include "kernels/table/engine.h"
#include "tests/bench/cpu_openblas.h"
#include "tests/bench/cpu_timing.h"

struct cell {
    kiln_dtype dtype; /* kiln's operands; OpenBLAS gets the same values in f32, and both write f32 */
    int m, n, k;
    bool transposed; /* b is [n, k] */
    double target;   /* the least speed, as a multiple of OpenBLAS's; 0 for none */
};

struct workload {
    const struct cell *cell;
    struct engine *engine;
    const struct openblas *blas;
    struct queue *queue;
    char *memory;
    size_t size, used;

    /* With few rows, runs take turns among copies of b, so that none is found in a cache. */
    int copies, turn;
    void *a, *b[BENCH_MAX_COPIES], *cursors, *scratch;
    float *peer_a, *peer_b[BENCH_MAX_COPIES], *out, *peer_out;
    struct plan plans[BENCH_MAX_COPIES];
};

void workload_create(struct workload *load, const struct cell *cell, struct engine *engine,
                     const struct openblas *blas);
void workload_destroy(struct workload *load);

/* Plans with the table's choice when `knobs` is NULL, else with these values for the same variant. */
void workload_plan(struct workload *load, const struct knob_values *knobs);

/* Each is one time_burst. */
double workload_time_kiln(struct workload *load);
double workload_time_peer(struct workload *load);

/* Compares every element of the two sides' latest outputs, then spoils kiln's. */
void workload_check(struct workload *load);

#endif
