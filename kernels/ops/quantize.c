#include <float.h>
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/convert.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

enum {
    X,
    Q,
    SCALE,
    ZERO,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., R, C]", .summary = "f16, bf16 or f32"},
    [Q] = {"q", "[..., R, C]", "the codes, rounded to nearest even and saturated", .is_output = true},
    [SCALE] = {"scale", "one for each block", "absmax over the dtype's maximum, or the OCP MX rule for e8m0",
               .is_output = true},
    [ZERO] = {"zero", "scale's",
              "asks for min-max, with integer codes: i8 or u8 as they are signed, or a float",
              .is_output = true, .optional = true},
};

enum {
    DTYPE,
    BLOCK,
    SCALE_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [DTYPE] = {"dtype", "an fp8 kind, i8, u8, i4, u4 or e2m1; by default that of q", .type = PARAM_DTYPE},
    [BLOCK] = SCALED_BLOCK_PARAM(""),
    [SCALE_DTYPE] = {"scale_dtype", "f32, f16, bf16 or e8m0; by default that of scale, or else f32",
                     .type = PARAM_DTYPE},
};

static struct scaled codes_of(const struct call *call) {
    return scaled_of(call, Q, "", BLOCK);
}

static kiln_dtype chosen_dtype(const struct call *call, int param, int operand, kiln_dtype fallback) {
    if (call->params[param].integer)
        return (kiln_dtype)call->params[param].integer;
    return call->operands[operand].dtype ? call->operands[operand].dtype : fallback;
}

static kiln_dtype natural_zero(kiln_dtype codes) {
    return dtype_least(codes) < 0 ? KILN_I8 : KILN_U8;
}

static bool check_zero(kiln_dtype zero, kiln_dtype codes, kiln_dtype scale, struct error *error) {
    if (!zero)
        return true;
    if (!dtype_is_integer(codes))
        return fail(error, KILN_BAD_DTYPE, "zero needs integer codes, but dtype is %s", dtype_name(codes));
    if (scale == KILN_E8M0)
        return fail(error, KILN_BAD_DTYPE, "zero needs a scale of f32, f16 or bf16, but scale_dtype is e8m0");
    return check_dtype_in("zero", zero, DTYPES_PLAIN | DTYPE_BIT(natural_zero(codes)), error);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X];
    kiln_dtype dtype = chosen_dtype(call, DTYPE, Q, KILN_DTYPE_NONE), zero = call->operands[ZERO].dtype;
    kiln_dtype scale = chosen_dtype(call, SCALE_DTYPE, SCALE, KILN_F32);
    if (!dtype)
        return fail(error, KILN_BAD_PARAMETER, "parameter dtype is missing: give one such as e4m3, i8 or u4");
    if (!check_dtype_in("x", x->dtype, DTYPES_PLAIN, error) ||
        !check_dtype_in("dtype", dtype, DTYPES_QUANTIZED, error) ||
        !check_dtype_in("scale_dtype", scale, DTYPES_PLAIN | DTYPE_BIT(KILN_E8M0), error) ||
        !check_zero(zero, dtype, scale, error))
        return false;
    struct scaled codes = codes_of(call);
    codes.values = x;
    outputs[Q] = tensor_like(x, dtype);
    struct tensor blocks = scaled_scale_shape(&codes);
    for (int axis = 0; axis < x->rank; axis++)
        blocks.shape[axis] = smaller(blocks.shape[axis], x->shape[axis]); /* an empty axis has no block */
    outputs[SCALE] = tensor_like(&blocks, scale);
    outputs[ZERO] = tensor_like(&blocks, zero ? zero : natural_zero(dtype));
    return true;
}

static struct op_cost cost(const struct call *call) {
    struct scaled codes = codes_of(call);
    return (struct op_cost){.flops = 2 * (double)tensor_elements(&call->operands[X]),
                            .bytes = stored_bytes(&call->operands[X]) + scaled_bytes(&codes)};
}

static bool by_rows(const struct call *call, uint32_t operands) {
    struct scaled codes = codes_of(call);
    return operands >> X & 1 && scaled_by_rows(call, operands, &codes);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct scaled codes = codes_of(call);
    return convert_lower(CONVERT_QUANTIZE, &codes, &call->operands[X], planner, error);
}

/* The rules of convert_problem.h. They are stated in f32, so that every device gives the same codes. */
static float scale_for(const struct scaled *codes, float low, float high) {
    kiln_dtype dtype = codes->scale->dtype;
    float least = (float)dtype_least(codes->values->dtype), most = (float)dtype_most(codes->values->dtype);
    float absmax = fmaxf(-low, high);
    if (isinf(absmax))
        return NAN;
    if (absmax == 0)
        return 1;
    if (dtype == KILN_E8M0)
        return fmaxf(ldexpf(1, ilogbf(absmax) - ilogbf(most)), 0x1p-127F);
    float scale = tensor_present(codes->zero) ? (high - low) / (most - least) : absmax / most;
    scale = fminf(fmaxf(scale, dtype == KILN_F16 ? 0x1p-24F : FLT_MIN),
                  (float)dtype_most(dtype == KILN_F16 ? KILN_F16 : KILN_BF16));
    return round_to_dtype(dtype, scale);
}

static void choose_scales(const struct scaled *codes, const struct tensor *x, const struct tensor *blocks,
                          double *scales, double *zeros) {
    /* The two results first hold each block's range, with a NaN counted as infinite. */
    double *highs = scales, *lows = zeros;
    for (int64_t i = 0, count = tensor_elements(x); i < count; i++) {
        int64_t block = scaled_block_offset(codes, blocks, i);
        double value = host_nth(x, i);
        highs[block] = isnan(value) ? INFINITY : fmax(highs[block], value);
        lows[block] = fmin(lows[block], value);
    }
    kiln_dtype dtype = codes->values->dtype;
    for (int64_t block = 0, count = tensor_elements(blocks); block < count; block++) {
        float low = (float)lows[block], scale = scale_for(codes, low, (float)highs[block]);
        scales[block] = scale;
        zeros[block] = round_to_dtype(dtype, (float)dtype_least(dtype) - rintf(low / scale));
    }
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X];
    struct scaled codes = codes_of(call);
    struct tensor blocks = *codes.scale;
    tensor_make_dense(&blocks);
    if (!expected_allocate(&outputs[Q], tensor_elements(x), error) ||
        !expected_allocate(&outputs[SCALE], tensor_elements(&blocks), error) ||
        !expected_allocate(&outputs[ZERO], tensor_elements(&blocks), error))
        return false;
    choose_scales(&codes, x, &blocks, outputs[SCALE].values, outputs[ZERO].values);
    for (int64_t i = 0, count = tensor_elements(x); i < count; i++) {
        int64_t block = scaled_block_offset(&codes, &blocks, i);
        float code = host_load(x, element_offset(x, i)) / (float)outputs[SCALE].values[block];
        if (tensor_present(codes.zero))
            code = rintf(code) + (float)outputs[ZERO].values[block];
        outputs[Q].values[i] = round_to_dtype(codes.values->dtype, code);
    }
    return true;
}

const struct op quantize_op = {
    .name = "quantize",
    .summary = "codes and scales, such that x is about (q - zero) * scale",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .specimen = &CONVERT_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = reference,
};
