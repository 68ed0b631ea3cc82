/* Faults that users of other GEMM kernels have met, each with its exact right result. All are a * w^T. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/half.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

typedef float formula(int row, int column);

static void fill(struct sample *sample, const char *name, formula *value) {
    struct tensor tensor = sample_operand(sample, name, sample->image);
    int64_t columns = tensor.shape[tensor.rank - 1];
    for (int64_t i = 0; i < tensor_elements(&tensor); i++)
        host_store(&tensor, element_offset(&tensor, i), value((int)(i / columns), (int)(i % columns)));
}

static void check_exactly(struct rig *rig, struct sample *sample, const double *values, int count) {
    struct expected *out = &sample->expected[op_operand_index(sample->calls[0].op, "out")];
    struct error error;
    must(expected_allocate(out, count, &error), &error);
    memcpy(out->values, values, (size_t)count * sizeof *values);
    rig_check_case(rig, sample);
    sample_destroy(sample);
}

static float one(int row, int column) {
    (void)row, (void)column;
    return 1;
}

static float row_number(int row, int column) {
    (void)column;
    return (float)row + 1;
}

static float heavy_tail(int row, int column) {
    return column < 128 ? 1 : (float)row + 2;
}

static void check_partial_tile(struct rig *rig) {
    static const double RIGHT[] = {134, 137, 140, 143, 146, 268, 274, 280, 286, 292, 402, 411, 420, 429, 438};
    struct sample *sample =
        gemm_sample("a partial K tile", 0, &(struct gemm_case){KILN_F16, "nt", 3, 5, .k = 131});
    sample_fill(sample); /* rows are 136 apart, with NaN between */
    fill(sample, "a", row_number);
    fill(sample, "b", heavy_tail);
    check_exactly(rig, sample, RIGHT, COUNT(RIGHT));
}

static void check_far_offsets(struct rig *rig) {
    static const double RIGHT[] = {8, 16, 24};
    struct device *device = rig->device;
    struct tensor a = {.dtype = KILN_F16, .rank = 2, .shape = {3, 8}, .strides = {INT64_C(1) << 30, 1}};
    uint64_t row_bytes = (uint64_t)a.strides[0] * sizeof(uint16_t), size = 2 * row_bytes + DEVICE_ALIGNMENT;
    struct error error;
    if (!device->ops->reserve(device, size, &a.address, &error)) {
        printf("SKIP: offsets past 2^31, as %s\n", error.message);
        return;
    }
    for (int row = 0; row < 3; row++) {
        uint16_t values[8];
        for (int k = 0; k < 8; k++)
            values[k] = f16_from_f32(row_number(row, k));
        must(device->ops->write(device, a.address + (uint64_t)row * row_bytes, values, sizeof values, &error),
             &error);
    }
    struct sample *sample =
        gemm_sample("offsets past 2^31", 0, &(struct gemm_case){KILN_F16, "nt", 3, 1, .k = 8});
    sample->calls[0].operands[op_operand_index(&gemm_op, "a")] = a;
    sample_fill(sample);
    fill(sample, "b", one);
    check_exactly(rig, sample, RIGHT, COUNT(RIGHT));
    device->ops->release(device, a.address, size);
}

static float one_to_four(int row, int column) {
    return (float)(2 * row + column + 1);
}

static float five_to_eight(int row, int column) {
    return one_to_four(row, column) + 4;
}

static float not_finite(int row, int column) {
    return row == column ? NAN : row ? -INFINITY : INFINITY;
}

static void check_unread_c(struct rig *rig, enum addend c, int split_k) {
    static const double RIGHT[] = {17, 23, 39, 53};
    struct gemm_case spec = {KILN_F32, "nt", 2, 2, 2, .c = c, .beta = "0", .split_k = split_k};
    struct sample *sample = gemm_sample("beta=0 with NaN in c", 0, &spec);
    sample_fill(sample);
    fill(sample, "a", one_to_four);
    fill(sample, "b", five_to_eight);
    fill(sample, "c", not_finite);
    check_exactly(rig, sample, RIGHT, COUNT(RIGHT));
}

static void check_misaligned(struct rig *rig) {
    static const double RIGHT[] = {6, 11, 16, 11, 21, 31, 16, 31, 46};
    struct gemm_case spec = {KILN_F16, "nt", 3, 3, 5, .bias = ADDEND_ROW};
    spec.a_spacing = spec.b_spacing = spec.out_spacing = spec.addend_spacing = MISALIGNED;
    struct sample *sample = gemm_sample("misaligned operands", 0, &spec);
    sample_fill(sample);
    fill(sample, "a", row_number);
    fill(sample, "b", row_number);
    fill(sample, "bias", one);
    check_exactly(rig, sample, RIGHT, COUNT(RIGHT));
}

static float large_ends(int row, int column) {
    return row ? NAN : column == 0 || column == 4095 ? 4096 : 1;
}

static float cancelling_ends(int row, int column) {
    (void)row;
    return column == 0 ? 4096 : column == 4095 ? -4096 : 1;
}

/* The sum is 4094, but f32 gives anything from 0 up, by its order. That order must not change. */
static void check_shared_batch(struct rig *rig) {
    static const int ROWS[] = {1, 8, 64};
    float alone = 0;
    for (int i = 0; i < COUNT(ROWS); i++) {
        struct gemm_case spec = {KILN_F16, "nt", ROWS[i], 8, 4096, .out_dtype = KILN_F32};
        struct sample *sample = gemm_sample("who shares the batch", 0, &spec);
        sample_fill(sample);
        fill(sample, "a", large_ends);
        fill(sample, "b", cancelling_ends);
        char *result = must_allocate(sample->size);
        struct tensor out = sample_operand(sample, "out", result);
        struct error error;
        bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE;
        alone = i == 0 ? host_load(&out, 0) : alone;
        for (int column = 0; ok && column < spec.n; column++)
            if (isnan(alone) || f32_to_bits(host_load(&out, column)) != f32_to_bits(alone))
                ok = fail(&error, KILN_DEVICE_ERROR, "column %d is %g, but %g alone", column,
                          host_load(&out, column), alone);
        rig_record(rig, rig->table, sample, ok, &error);
        free(result);
        sample_destroy(sample);
    }
}

void check_gemm_field_cases(struct rig *rig) {
    check_partial_tile(rig);
    check_far_offsets(rig);
    for (int split_k = 0; split_k <= 2; split_k++) {
        check_unread_c(rig, ADDEND_FULL, split_k);
        check_unread_c(rig, ADDEND_OUT, split_k);
    }
    check_misaligned(rig);
    if (rig->table)
        check_shared_batch(rig);
}
