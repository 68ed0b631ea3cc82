/* Faults that users of other quantized kernels have met, each with its exact right result. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

static struct sample *filled(const char *title, struct quant_probe call) {
    struct sample *sample = quant_sample(title, 0, &(struct quant_case){.call = call});
    sample->edit = NULL;
    sample_fill(sample);
    return sample;
}

/* Each of the values fills an equal run of the operand. */
static void fill(struct sample *sample, const char *name, const double *values, int count) {
    struct tensor tensor = sample_operand(sample, name, sample->image);
    for (int64_t i = 0, total = tensor_elements(&tensor); i < total; i++)
        put_element(&tensor, i, values[i * count / total]);
}

static void fill_with(struct sample *sample, const char *name, double value) {
    fill(sample, name, &value, 1);
}

static void expect(struct sample *sample, const char *name, const double *values, int count) {
    int index = op_operand_index(sample->calls[0].op, name);
    int64_t total = tensor_elements(&sample->calls[0].operands[index]);
    struct error error;
    must(expected_allocate(&sample->expected[index], total, &error), &error);
    for (int64_t i = 0; i < total; i++)
        sample->expected[index].values[i] = values[i * count / total];
}

static void check_output(struct rig *rig, struct sample *sample, const char *name, const double *values,
                         int count) {
    expect(sample, name, values, count);
    rig_check_case(rig, sample);
    sample_destroy(sample);
}

static void check_fp8_kinds(struct rig *rig, kiln_dtype dtype, const double *right) {
    static const uint8_t BYTES[] = {0x38, 0x40, 0x7e, 0x7f, 0x80};
    struct sample *sample = filled("FNUZ and OCP", (struct quant_probe){OP_DEQUANTIZE,
                                                                        {.values = KILN_F32},
                                                                        {.values = dtype, .scale = KILN_F32},
                                                                        .m = 1,
                                                                        .k = COUNT(BYTES)});
    struct tensor q = sample_operand(sample, "q", sample->image);
    memcpy(host_element(&q, 0), BYTES, sizeof BYTES);
    fill_with(sample, "scale", 1);
    check_output(rig, sample, "out", right, COUNT(BYTES));
}

/* The MX rule gives 500 a scale of 1, so that it saturates. The codes are 0x58, 0x5a, 0x79 and 0x7e. */
static void check_encoding(struct rig *rig) {
    struct sample *sample = filled(
        "rounding to e4m3",
        (struct quant_probe){
            OP_QUANTIZE, {.values = KILN_F32}, {.values = KILN_E4M3, .scale = KILN_E8M0}, .m = 1, .k = 4});
    fill(sample, "x", (const double[]){17, 19, 288, 500}, 4);
    expect(sample, "scale", (const double[]){1}, 1);
    check_output(rig, sample, "q", (const double[]){16, 20, 288, 448}, 4);
}

static void check_idle_experts(struct rig *rig) {
    struct sample *sample = filled(
        "an expert with no tokens",
        (struct quant_probe){
            OP_GROUPED, {.values = KILN_F16}, {.values = KILN_F16}, .m = 3, .n = 8, .k = 16, .groups = 5});
    fill(sample, "offsets", (const double[]){0, 0, 2, 2, 3, 3}, 6);
    fill_with(sample, "a", 1);
    fill(sample, "b", (const double[]){NAN, 2, NAN, 4, NAN}, 5);
    check_output(rig, sample, "out", (const double[]){32, 32, 64}, 3);
}

static void check_short_row(struct rig *rig, int rows) {
    struct sample *sample =
        filled("int4 with K=160", (struct quant_probe){OP_GEMM_QUANT,
                                                       {.values = KILN_F16},
                                                       {KILN_U4, KILN_F16, KILN_U8, 1, 32},
                                                       .m = rows,
                                                       .n = 8,
                                                       .k = 160});
    fill_with(sample, "a", 1);
    fill_with(sample, "b", 9);
    fill_with(sample, "b_zero", 8);
    fill_with(sample, "b_scale", 1);
    check_output(rig, sample, "out", (const double[]){160}, 1);
}

/* Two groups of one row of e4m3, 2^32 elements apart. */
static void check_far_groups(struct rig *rig) {
    enum {
        K = 128,
        E4M3_ONE = 0x38,
        E4M3_TWO = 0x40
    };
    struct device *device = rig->device;
    struct tensor b = {
        .dtype = KILN_E4M3, .rank = 3, .shape = {2, 1, K}, .strides = {INT64_C(1) << 32, 0, 1}};
    uint64_t size = (uint64_t)b.strides[0] + DEVICE_ALIGNMENT;
    struct error error;
    if (!device->ops->reserve(device, size, &b.address, &error)) {
        printf("SKIP: groups past 2^32, as %s\n", error.message);
        return;
    }
    for (uint64_t group = 0; group < 2; group++) {
        uint8_t row[K];
        memset(row, group ? E4M3_TWO : E4M3_ONE, sizeof row);
        must(device->ops->write(device, b.address + group * (uint64_t)b.strides[0], row, sizeof row, &error),
             &error);
    }
    struct sample *sample = filled(
        "groups past 2^32",
        (struct quant_probe){
            OP_GROUPED, {.values = KILN_BF16}, {.values = KILN_E4M3}, .m = 2, .n = 1, .k = K, .groups = 2});
    sample->calls[0].operands[op_operand_index(&grouped_gemm_op, "b")] = b;
    fill(sample, "offsets", (const double[]){0, 1, 2}, 3);
    fill_with(sample, "a", 1);
    check_output(rig, sample, "out", (const double[]){K, 2 * K}, 2);
    device->ops->release(device, b.address, size);
}

void check_quant_field_cases(struct rig *rig) {
    check_fp8_kinds(rig, KILN_E4M3, (const double[]){1, 2, 448, NAN, -0.0});
    check_fp8_kinds(rig, KILN_E4M3FNUZ, (const double[]){0.5, 1, 224, 240, NAN});
    check_encoding(rig);
    check_idle_experts(rig);
    check_short_row(rig, 1);
    check_short_row(rig, 72);
    check_far_groups(rig);
}
