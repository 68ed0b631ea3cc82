#include "kernels/ops/convert.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"
#include "kernels/ops/unblock_problem.h"

enum {
    Q,
    SCALE,
    ZERO,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [Q] = {"q", "[..., R, C]",
           .summary = "the codes: any dtype of 8 or 4 bits, a block dtype, f16, bf16 or f32"},
    [SCALE] = {"scale", "one for each block",
               "f32, f16, bf16, e8m0 or fp8; required, except that a block dtype takes none",
               .optional = true},
    [ZERO] = {"zero", "scale's", "any dtype that is not complex", .optional = true},
    [OUT] = {"out", "[..., R, C]", "the values", .is_output = true},
};

enum {
    BLOCK,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [BLOCK] = SCALED_BLOCK_PARAM(""),
    [OUT_DTYPE] = SCALED_OUT_DTYPE_PARAM,
};

static struct scaled codes_of(const struct call *call) {
    return scaled_of(call, Q, "", BLOCK);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct scaled codes = codes_of(call);
    outputs[OUT] = tensor_like(codes.values, plain_dtype_for(codes.values->dtype));
    if (!tensor_present(codes.scale) && !dtype_in(codes.values->dtype, DTYPES_BLOCKED))
        return fail(error, KILN_BAD_OPERAND, "operand scale is missing");
    return check_dtype_in("q", codes.values->dtype, DTYPES_QUANTIZED | DTYPES_SCALE | DTYPES_BLOCKED,
                          error) &&
           scaled_check(&codes, DTYPES_SCALE, DTYPES_REAL, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[OUT].dtype, error);
}

static struct op_cost cost(const struct call *call) {
    struct scaled codes = codes_of(call);
    return (struct op_cost){.flops = 2 * (double)tensor_elements(codes.values),
                            .bytes = scaled_bytes(&codes) + stored_bytes(&call->operands[OUT])};
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct scaled codes = codes_of(call);
    if (dtype_in(codes.values->dtype, DTYPES_BLOCKED))
        return unblock_lower(codes.values, NULL, NULL, &call->operands[OUT], planner, error);
    return convert_lower(CONVERT_DEQUANTIZE, &codes, &call->operands[OUT], planner, error);
}

/* Exact, in the f32 steps of convert_problem.h. */
static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct scaled codes = codes_of(call);
    int64_t count = tensor_elements(codes.values);
    if (!expected_allocate(&outputs[OUT], count, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        float value = host_load(codes.values, element_offset(codes.values, i));
        if (tensor_present(codes.zero))
            value -= host_load(codes.zero, scaled_block_offset(&codes, codes.zero, i));
        if (tensor_present(codes.scale))
            value *= host_load(codes.scale, scaled_block_offset(&codes, codes.scale, i));
        outputs[OUT].values[i] = round_to_dtype(call->operands[OUT].dtype, value);
    }
    return true;
}

const struct op dequantize_op = {
    .name = "dequantize",
    .summary = "(q - zero) * scale",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .specimen = &CONVERT_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = reference,
};
