#include "tests/bench/gpu/replay.h"

#include <stdlib.h>

enum {
    MIN_PRODUCTS = 8
};

struct replay replay_capture(const struct cell *cell, CUstream stream, enqueue_set *enqueue, void *context) {
    struct replay replay = {.stream = stream};
    CUgraph graph;
    REQUIRE_ZERO(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    while (replay.products < MIN_PRODUCTS || replay.products % cell->sets)
        enqueue(cell, replay.products++ % cell->sets, stream, context);
    REQUIRE_ZERO(cuStreamEndCapture(stream, &graph));
    REQUIRE_ZERO(cuGraphInstantiateWithFlags(&replay.graph, graph, 0));
    REQUIRE_ZERO(cuGraphDestroy(graph));

    cell_spoil(cell);
    REQUIRE_ZERO(cuGraphLaunch(replay.graph, stream));
    REQUIRE_ZERO(cuStreamSynchronize(stream));
    replay.is_right = cell_is_right(cell);
    return replay;
}

void replay_destroy(const struct replay *replay) {
    REQUIRE_ZERO(cuGraphExecDestroy(replay->graph));
}

static double time_once(const struct replay *replay) {
    static CUevent start, end;
    if (!start) {
        REQUIRE_ZERO(cuEventCreate(&start, 0));
        REQUIRE_ZERO(cuEventCreate(&end, 0));
    }
    /* The first run hides the host's launch time, and leaves the L2 as a steady stream of these products
     * would. */
    REQUIRE_ZERO(cuGraphLaunch(replay->graph, replay->stream));
    REQUIRE_ZERO(cuEventRecord(start, replay->stream));
    REQUIRE_ZERO(cuGraphLaunch(replay->graph, replay->stream));
    REQUIRE_ZERO(cuEventRecord(end, replay->stream));
    REQUIRE_ZERO(cuEventSynchronize(end));
    float milliseconds;
    REQUIRE_ZERO(cuEventElapsedTime(&milliseconds, start, end));
    return milliseconds * 1e3 / replay->products;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void replay_time(const struct replay *replays, int count, int rounds, double *medians) {
    double *times = calloc((size_t)count * rounds, sizeof *times);
    if (!times)
        abort();
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < count; i++)
            times[i * rounds + round] = time_once(&replays[i]);
    for (int i = 0; i < count; i++) {
        qsort(times + i * rounds, rounds, sizeof *times, by_value);
        medians[i] = times[i * rounds + rounds / 2];
    }
    free(times);
}
