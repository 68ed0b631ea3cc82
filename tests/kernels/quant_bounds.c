/* The references' error bounds are tight enough to catch the mistakes that a quantized kernel makes. */
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/scaled.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

enum mistake {
    NO_MISTAKE,
    ONE_WRONG_BLOCK, /* the last block of each row has twice its scale */
    SCALES_OFF,      /* by 1/64 */
    ZEROS_OFF,       /* by one, as GPTQ stores them */
    BITS_WRONG,      /* the lowest of each byte, in the second half of each block */
    NIBBLES_SWAPPED, /* in one byte of each block */
    MISTAKE_COUNT
};

static const char *const MISTAKE_NAMES[] = {
    "the reference's own result",      "one wrong scale block", "scales that are 1.6% off",
    "zero points that are off by one", "wrong low bits",        "swapped nibbles"};

/* The last two bytes are left alone, as they are q6_k's scale. */
static bool spoil_blocks(const struct tensor *blocks, enum mistake mistake) {
    const int length = dtype_block_elements(blocks->dtype), size = dtype_block_bytes(blocks->dtype);
    for (int64_t i = 0; i < tensor_elements(blocks); i += length) {
        uint8_t *block = host_element(blocks, element_offset(blocks, i));
        if (mistake == SCALES_OFF ||
            (mistake == ONE_WRONG_BLOCK && (i + length) % size_from_end(blocks, 1) == 0))
            put_element(blocks, i, mistake == SCALES_OFF ? 1 + 1.0 / 64 : 2);
        for (int byte = size / 2; mistake == BITS_WRONG && byte < size - 2; byte++)
            block[byte] ^= 1;
        if (mistake == NIBBLES_SWAPPED)
            block[size / 2] = (uint8_t)(block[size / 2] << 4 | block[size / 2] >> 4);
    }
    return mistake != ZEROS_OFF && (mistake != SCALES_OFF || blocks->dtype != KILN_MXFP4);
}

/* False when the scheme leaves no room for the mistake. */
static bool make_mistake(const struct tensor *scale, const struct tensor *zero, enum mistake mistake) {
    const struct tensor *tensor = mistake == ZEROS_OFF ? zero : scale;
    if (!tensor_present(tensor) || mistake > ZEROS_OFF ||
        (mistake == SCALES_OFF && dtype_bits(scale->dtype) == 8))
        return false;
    for (int64_t i = 0; i < tensor_elements(tensor); i++) {
        double value = host_value(tensor, element_offset(tensor, i));
        bool is_last = (i + 1) % size_from_end(tensor, 1) == 0;
        const double WRONG[] = {value, is_last ? 2 * value : value, value + value / 64, value - 1};
        put_element(tensor, i, WRONG[mistake]);
    }
    return true;
}

/* Judges what a kernel with that mistake would write. */
static void check_mistake(struct rig *rig, const struct sample *sample, const char *weights,
                          enum mistake mistake) {
    char *image = must_allocate(sample->size);
    memcpy(image, sample->image, sample->size);
    struct call call = sample_call_at(sample, 0, (uintptr_t)image);
    const struct tensor *values = &call.operands[op_operand_index(call.op, weights)];
    if (dtype_in(values->dtype, DTYPES_BLOCKED) ? spoil_blocks(values, mistake)
                                                : make_mistake(values + 1, values + 2, mistake)) {
        int out = op_operand_index(call.op, "out");
        struct expected wrong[OP_MAX_OPERANDS] = {0};
        struct error error;
        must(call.op->reference(&call, wrong, &error), &error);
        for (int64_t i = 0; i < tensor_elements(&call.operands[out]); i++)
            put_element(&call.operands[out], i, wrong[out].values[i]);
        bool accepted = sample_check_values(sample, image, &error);
        error_set(&error, KILN_DEVICE_ERROR, "the bounds %s %s", accepted ? "accept" : "refuse",
                  MISTAKE_NAMES[mistake]);
        rig_record(rig, rig->table, sample, accepted == (mistake == NO_MISTAKE), &error);
        expected_free(&wrong[out]);
    }
    free(image);
}

static void check_call(struct rig *rig, const struct named_scheme *scheme, struct quant_probe call,
                       const char *weights) {
    call.a = scheme->a;
    call.b = scheme->b;
    call.out = KILN_F32;
    struct sample *sample = quant_sample(scheme->name, 1, &(struct quant_case){.call = call});
    sample_fill(sample);
    sample_reference(sample);
    for (int mistake = 0; mistake < MISTAKE_COUNT; mistake++)
        check_mistake(rig, sample, weights, (enum mistake)mistake);
    sample_destroy(sample);
}

void check_quant_bounds(struct rig *rig) {
    for (int s = 0; s < (rig->options.quick ? 3 : QUANT_COMMON_SCHEMES); s++) {
        check_call(rig, &QUANT_SCHEMES[s], (struct quant_probe){OP_GEMM_QUANT, .m = 8, .n = 32, .k = 4096},
                   "b");
        struct quant_probe moe = {OP_MOE, .m = 4, .n = 128, .k = 256, .groups = 3, .top_k = 2};
        check_call(rig, &QUANT_SCHEMES[s], moe, s % 2 ? "w_gate_up" : "w_down");
    }
    for (int s = 0; s < (rig->options.quick ? 2 : BLOCK_SCHEME_COUNT); s++)
        check_call(rig, &BLOCK_SCHEMES[s], (struct quant_probe){OP_GEMM_QUANT, .m = 4, .n = 16, .k = 4096},
                   "b");
}
