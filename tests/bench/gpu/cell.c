#include "tests/bench/gpu/cell.h"

#include <cuda.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"

enum {
    ROTATED_BYTES = 256 << 20,
    MAX_SETS = 48,
    /* Inputs repeat with this period, which is a prime so that no two rows are alike. */
    PATTERN_LENGTH = 4194301,
};

void require(bool ok, const struct error *error) {
    if (ok)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

void require_zero(int code, const char *call) {
    if (!code)
        return;
    fprintf(stderr, "%s returned %d\n", call, code);
    exit(1);
}

/* Close to normal, since the power that a product draws, and so its speed, depends on the data. */
static const struct tensor *pattern_of(kiln_dtype dtype) {
    static float storage[PATTERN_LENGTH];
    static struct tensor pattern;
    if (pattern.dtype == dtype)
        return &pattern;
    pattern = (struct tensor){.address = (uint64_t)storage, .dtype = dtype};
    uint64_t state = 1;
    for (int64_t i = 0; i < PATTERN_LENGTH; i++) {
        uint64_t bits = random_bits(&state);
        int sum = (uint16_t)bits + (uint16_t)(bits >> 16) + (uint16_t)(bits >> 32) + (uint16_t)(bits >> 48);
        host_store(&pattern, i, ((float)sum / 65536 - 2) * sqrtf(3));
    }
    return &pattern;
}

static double input_at(const struct cell *cell, uint64_t matrix, int64_t offset) {
    uint64_t bytes = matrix - cell->a + (cell->sets - 1) * cell->input_set_bytes;
    int64_t index = (int64_t)(bytes / dtype_size(cell->shape.dtype)) + offset;
    return host_load(pattern_of(cell->shape.dtype), index % PATTERN_LENGTH);
}

static void choose_samples(struct cell *cell) {
    const struct cell_shape *shape = &cell->shape;
    int64_t last = shape->batch * shape->m * shape->n - 1;
    uint64_t state = 2;
    for (int i = 0; i < CELL_SAMPLES; i++) {
        int64_t offset = i == 0 ? last : random_between(&state, 0, last);
        int64_t row = offset / shape->n, col = offset % shape->n, b = row / shape->m * shape->n * shape->k;
        double sum = 0;
        for (int64_t k = 0; k < shape->k; k++)
            sum +=
                input_at(cell, cell->a, row * shape->k + k) *
                input_at(cell, cell->b, b + (shape->b_is_weights ? col * shape->k + k : k * shape->n + col));
        cell->sample_offsets[i] = offset;
        cell->sample_values[i] = sum;
    }
}

static uint64_t matrix_bytes(const struct cell_shape *shape, int64_t rows, int64_t cols) {
    uint64_t bytes = shape->batch * rows * cols * dtype_size(shape->dtype);
    return (bytes + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
}

void cell_create(struct cell *cell, struct device *device, const struct cell_shape *shape) {
    uint64_t a_bytes = matrix_bytes(shape, shape->m, shape->k);
    *cell = (struct cell){.shape = *shape,
                          .input_set_bytes = a_bytes + matrix_bytes(shape, shape->k, shape->n),
                          .out_set_bytes = matrix_bytes(shape, shape->m, shape->n)};
    uint64_t sets = ROTATED_BYTES / (cell->input_set_bytes + cell->out_set_bytes) + 1;
    cell->sets = sets < 2 ? 2 : sets > MAX_SETS ? MAX_SETS : (int)sets;

    struct error error;
    uint64_t size = cell->sets * cell->input_set_bytes, period = PATTERN_LENGTH * dtype_size(shape->dtype);
    require(
        device->ops->reserve(device, size + period, &cell->a, &error) &&
            device->ops->reserve(device, cell->sets * cell->out_set_bytes, &cell->out, &error) &&
            device->ops->write(device, cell->a, (void *)pattern_of(shape->dtype)->address, period, &error),
        &error);
    for (uint64_t done = period; done < size; done += period)
        REQUIRE_ZERO(cuMemcpyDtoD(cell->a + done, cell->a, period));
    REQUIRE_ZERO(cuCtxSynchronize());
    cell->b = cell->a + a_bytes;
    choose_samples(cell);
}

void cell_destroy(const struct cell *cell, struct device *device) {
    device->ops->release(device, cell->a, 0);
    device->ops->release(device, cell->out, 0);
}

void cell_spoil(const struct cell *cell) {
    REQUIRE_ZERO(cuMemsetD8(cell->out, 0xff, cell->sets * cell->out_set_bytes));
    REQUIRE_ZERO(cuCtxSynchronize());
}

bool cell_is_right(const struct cell *cell) {
    int size = dtype_size(cell->shape.dtype);
    float storage;
    struct tensor element = {.address = (uint64_t)&storage, .dtype = cell->shape.dtype};
    for (int i = 0; i < CELL_SAMPLES; i++) {
        uint64_t address =
            cell->out + (cell->sets - 1) * cell->out_set_bytes + cell->sample_offsets[i] * size;
        REQUIRE_ZERO(cuMemcpyDtoH(&storage, address, size));
        /* A typical sum is sqrt(K) in size, and a peer may round its partial sums. */
        double bound =
            2 * rounding_error(element.dtype, fabs(cell->sample_values[i]) + 2 * sqrt((double)cell->shape.k));
        if (!(fabs(host_load(&element, 0) - cell->sample_values[i]) <= bound + 1e-6 * (double)cell->shape.k))
            return false;
    }
    return true;
}
