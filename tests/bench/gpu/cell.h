/* One benchmark cell: a product, with enough sets of operands on the device to overflow the L2. */
#ifndef KILN_BENCH_GPU_CELL_H
#define KILN_BENCH_GPU_CELL_H

#include "kernels/gpu/gpu.h"

enum {
    CELL_SAMPLES = 64
};

struct cell_shape {
    int64_t batch, m, n, k;
    kiln_dtype dtype;
    bool b_is_weights; /* [N, K], as a linear layer has it; otherwise b is an ordinary [K, N] */
};

struct cell {
    struct cell_shape shape;
    int sets;
    uint64_t a, b, out; /* of set 0 */
    uint64_t input_set_bytes, out_set_bytes;
    /* Elements of the last set's output, with their double-precision values. */
    int64_t sample_offsets[CELL_SAMPLES];
    double sample_values[CELL_SAMPLES];
};

/* Exits on failure, as everything in this benchmark does. */
void cell_create(struct cell *cell, struct device *device, const struct cell_shape *shape);
void cell_destroy(const struct cell *cell, struct device *device);

/* Fills the outputs with NaN. */
void cell_spoil(const struct cell *cell);
bool cell_is_right(const struct cell *cell);

void require(bool ok, const struct error *error);
void require_zero(int code, const char *call);
#define REQUIRE_ZERO(call) require_zero((int)(call), #call)

#endif
