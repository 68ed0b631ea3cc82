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
    MISTAKE_COUNT
};

static const char *const MISTAKE_NAMES[] = {"the reference's own result", "one wrong scale block",
                                            "scales that are 1.6% off", "zero points that are off by one"};

/* False when the scheme leaves no room for the mistake. */
static bool make_mistake(const struct tensor *scale, const struct tensor *zero, enum mistake mistake) {
    const struct tensor *tensor = mistake == ZEROS_OFF ? zero : scale;
    if (!tensor_present(tensor) || (mistake == SCALES_OFF && dtype_bits(scale->dtype) == 8))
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
    if (make_mistake(values + 1, values + 2, mistake)) {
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
}
