/* A cell's products as a graph, and how long one takes. */
#ifndef KILN_BENCH_GPU_REPLAY_H
#define KILN_BENCH_GPU_REPLAY_H

#include <cuda.h>

#include "tests/bench/gpu/cell.h"

struct replay {
    CUgraphExec graph;
    CUstream stream;
    int products;
    bool is_right;
};

typedef void enqueue_set(const struct cell *cell, int set, CUstream stream, void *context);

/* Captures every set in turn, at least eight products in all; then runs the graph once and checks the result.
 */
struct replay replay_capture(const struct cell *cell, CUstream stream, enqueue_set *enqueue, void *context);
void replay_destroy(const struct replay *replay);

/* Runs the replays in turn, `rounds` times, and gives each one's median in microseconds a product. */
void replay_time(const struct replay *replays, int count, int rounds, double *medians);

#endif
