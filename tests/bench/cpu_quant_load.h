/* One side of a cell of the quantized benchmark: a product, its data and its right answer. Any failure ends
 * the process.
 *
 * Rows of a and of b repeat with periods that no kernel knows of, so that the op's own reference, run on one
 * period, checks every output. */
#ifndef KILN_TESTS_BENCH_CPU_QUANT_LOAD_H
#define KILN_TESTS_BENCH_CPU_QUANT_LOAD_H

#include "kernels/ops/quant_probe.h"
#include "kernels/ops/reference.h"
#include "kernels/table/engine.h"
#include "tests/bench/cpu_timing.h"

struct quant_load {
    struct device *device;
    struct queue *queue;
    uint64_t memory, size, used;
    void *cursors;

    struct tensor out;
    struct expected period;
    uint64_t weight_bytes; /* with their scales and zeros */
    int copies, turn;      /* runs take turns among copies of the weights */
    struct plan plans[BENCH_MAX_COPIES];
};

/* A product of plain floats runs as the dense op, `linear`. */
void quant_load_create(struct quant_load *load, struct engine *engine, const struct quant_probe *product);
void quant_load_destroy(struct quant_load *load);

/* Times one burst, and checks what it wrote. */
double quant_load_time(struct quant_load *load);

#endif
