/* Up to GEMM_INVARIANT_ROWS, a row's bits depend neither on the number of rows, nor on its place, nor on its
 * neighbours, whichever variants the table picks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/ops/gemm_problem.h"
#include "protocol/dtype.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

/* N and K. A quick run takes the first few. */
static const int SHAPES[][2] = {{1000, 1032}, {75, 333},    {64, 16520},  {768, 3072},
                                {2048, 2048}, {4096, 4096}, {6144, 1024}, {28672, 512}};
static const int ROW_COUNTS[] = {1, 2, 7, 8, 9, 16, 17, 32, 33, 64};

enum {
    QUICK_SHAPES = 2
};

struct layer {
    struct tensor w; /* on the device */
    const char *trans_w;
    int n, k;
    bool fused; /* a bias, an activation and a narrow output; else the f32 sums, which show every bit */
};

static struct sample *layer_sample(const struct layer *layer, int rows, enum spacing spacing) {
    struct sample *sample = sample_create("batch invariance", 1);
    struct call *call = sample_add_call(sample, "linear");
    kiln_dtype dtype = layer->w.dtype;
    if (layer->fused) {
        set_operand(call, "bias", place_spaced(sample, matrix_view(dtype, 1, layer->n), DENSE, ROLE_INPUT));
        set_param(call, "act", "gelu");
    }
    struct tensor out = matrix_view(layer->fused ? dtype : KILN_F32, rows, layer->n);
    set_operand(call, "x", place_spaced(sample, matrix_view(dtype, rows, layer->k), spacing, ROLE_INPUT));
    set_operand(call, "w", layer->w);
    set_operand(call, "out", place_spaced(sample, out, spacing, ROLE_OUTPUT));
    set_param(call, "trans_w", layer->trans_w);
    sample_fill(sample);
    return sample;
}

static void *row_of(const struct tensor *matrix, int row) {
    return host_element(matrix, row * matrix->strides[0]);
}

static size_t row_size(const struct tensor *matrix) {
    return (size_t)(matrix->shape[1] * dtype_size(matrix->dtype));
}

/* Runs some of the full batch's rows in other places, among rows of NaN. */
static void check_rows(struct rig *rig, const struct layer *layer, const struct sample *full,
                       const char *full_result, int rows, enum spacing spacing) {
    struct sample *sample = layer_sample(layer, rows, spacing);
    char *result = must_allocate(sample->size);
    struct tensor x = sample_operand(sample, "x", sample->image), out = sample_operand(sample, "out", result);
    struct tensor full_x = sample_operand(full, "x", full->image),
                  full_out = sample_operand(full, "out", full_result);
    uint64_t random_state = (uint64_t)rows * SPACING_COUNT + spacing;
    int sources[GEMM_INVARIANT_ROWS];
    for (int row = 0; row < rows; row++) {
        bool real = row == rows - 1 || random_bits(&random_state) % 2;
        sources[row] = real ? (int)random_between(&random_state, 0, GEMM_INVARIANT_ROWS - 1) : -1;
        if (real)
            memcpy(row_of(&x, row), row_of(&full_x, sources[row]), row_size(&x));
        else
            memset(row_of(&x, row), NAN_BYTE, row_size(&x));
    }
    struct error error;
    bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE &&
              sample_check_guards(sample, result, &error);
    for (int row = 0; ok && row < rows; row++)
        if (sources[row] >= 0 &&
            memcmp(row_of(&out, row), row_of(&full_out, sources[row]), row_size(&out)) != 0)
            ok = fail(&error, KILN_DEVICE_ERROR, "row %d of %d has other bits than it had as row %d of %d",
                      row, rows, sources[row], GEMM_INVARIANT_ROWS);
    rig_record(rig, rig->table, sample, ok, &error);
    free(result);
    sample_destroy(sample);
}

static void check_layer(struct rig *rig, const struct layer *layer) {
    struct sample *full = layer_sample(layer, GEMM_INVARIANT_ROWS, DENSE);
    char *result = must_allocate(full->size);
    struct error error;
    bool ok = rig_run(rig, rig->table, full, (struct schedule){0}, result, &error) == RUN_DONE &&
              sample_check_written(full, result, &error);
    rig_record(rig, rig->table, full, ok, &error);
    for (int i = 0; ok && i < 2 * COUNT(ROW_COUNTS); i += rig->options.quick ? 3 : 1)
        check_rows(rig, layer, full, result, ROW_COUNTS[i / 2], i % 2 ? MISALIGNED : DENSE);
    free(result);
    sample_destroy(full);
}

static void upload_random(struct device *device, uint64_t address, kiln_dtype dtype, int64_t count) {
    struct tensor values = matrix_view(dtype, 1, count);
    char *memory = must_allocate(row_size(&values));
    values.address = (uintptr_t)memory;
    uint64_t random_state = dtype;
    host_fill_random(&values, &random_state);
    struct error error;
    must(device->ops->write(device, address, memory, row_size(&values), &error), &error);
    free(memory);
}

static bool is_left_out(const struct rig *rig, int n, int k) {
    return rig->options.most_weights && (int64_t)n * k > rig->options.most_weights;
}

void check_gemm_invariance(struct rig *rig) {
    struct device *device = rig->device;
    int shape_count = rig->options.quick ? QUICK_SHAPES : COUNT(SHAPES);
    int64_t most = 0;
    for (int i = 0; i < shape_count; i++) {
        int n = SHAPES[i][0], k = SHAPES[i][1];
        if (is_left_out(rig, n, k))
            printf("SKIP: invariance with %d x %d weights\n", n, k);
        else if ((int64_t)n * k > most)
            most = (int64_t)n * k;
    }
    if (!most)
        return;
    uint64_t address, size = (uint64_t)most * sizeof(float);
    struct error error;
    must(device->ops->reserve(device, size, &address, &error), &error);
    for (int d = 0; d < COUNT(GEMM_DTYPES); d++) {
        upload_random(device, address, GEMM_DTYPES[d], most);
        for (int i = 0; i < 2 * shape_count; i++) {
            int n = SHAPES[i / 2][0], k = SHAPES[i / 2][1];
            if (is_left_out(rig, n, k))
                continue;
            struct layer layer = {i % 2 ? matrix_view(GEMM_DTYPES[d], k, n)
                                        : matrix_view(GEMM_DTYPES[d], n, k),
                                  i % 2 ? "n" : "t", n, k, .fused = false};
            layer.w.address = address;
            layer.w.is_weights = true;
            check_layer(rig, &layer);
            layer.fused = true;
            if (i / 2 < QUICK_SHAPES)
                check_layer(rig, &layer);
        }
    }
    device->ops->release(device, address, size);
}
