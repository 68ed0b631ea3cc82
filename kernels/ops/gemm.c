#include "kernels/ops/product.h"

#include "kernels/ops/specimen.h"
#include "protocol/dtype.h"

enum {
    A,
    B,
    BIAS,
    C,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [A] = {"a", "[..., M, K]",
           .summary = "left factor: f16, bf16 or f32; or f64, c64 or c128 for all operands"},
    [B] = {"b", "[..., K, N]", .summary = "right factor: a's dtype, or f16 or bf16 when a is f32"},
    [BIAS] = {"bias", "broadcasts to out", "added before the activation", .optional = true},
    [C] = {"c", "broadcasts to out", "scaled by beta and added; not read when beta is 0", .optional = true},
    [OUT] = {"out", "[..., M, N]", "the result; f32 [split_k, ..., M, N] with skip_reduce", .is_output = true,
             .may_alias = "c"},
};

enum {
    TRANS_A,
    TRANS_B,
    ALPHA,
    BETA,
    ACT,
    SPLIT_K,
    SKIP_REDUCE,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [TRANS_A] = {"trans_a", "t when a is [..., K, M]; c conjugates it too", PARAM_CHOICE, "n",
                 .choices = TRANSPOSE_NAMES},
    [TRANS_B] = {"trans_b", "t when b is [..., N, K]; c conjugates it too", PARAM_CHOICE, "n",
                 .choices = TRANSPOSE_NAMES},
    [ALPHA] = {"alpha", "scales the product", PARAM_COMPLEX, .fallback = "1"},
    [BETA] = {"beta", "scales c", PARAM_COMPLEX, .fallback = "0"},
    [ACT] = PRODUCT_ACT_PARAM,
    [SPLIT_K] = {"split_k", "sums K in this many parts; 0 lets the table choose", PARAM_INT, "0",
                 .max = GEMM_MAX_SPLITS},
    [SKIP_REDUCE] = {"skip_reduce", "1 returns the parts of split_k without adding them", PARAM_INT, "0",
                     .max = 1},
    [OUT_DTYPE] = PRODUCT_OUT_DTYPE_PARAM,
};

static struct product product_of(const struct call *call) {
    const struct param_value *params = call->params;
    return (struct product){
        .a = product_factor("a", &call->operands[A], params[TRANS_A].integer),
        .b = product_factor("b", &call->operands[B], params[TRANS_B].integer),
        .bias = &call->operands[BIAS],
        .c = &call->operands[C],
        .out = &call->operands[OUT],
        .alpha = params[ALPHA].real,
        .beta = params[BETA].real,
        .alpha_imaginary = params[ALPHA].imaginary,
        .beta_imaginary = params[BETA].imaginary,
        .act = (enum activation)params[ACT].integer,
        .split_k = (int)params[SPLIT_K].integer,
        .skip_reduce = params[SKIP_REDUCE].integer != 0,
        .out_dtype = (kiln_dtype)params[OUT_DTYPE].integer,
    };
}

static bool check_real(const struct call *call, int param, struct error *error) {
    const struct param_value *value = &call->params[param];
    if (value->imaginary == 0 || dtype_in(call->operands[A].dtype, DTYPES_COMPLEX))
        return true;
    return fail(error, KILN_BAD_PARAMETER, "%s is %g%+gj but must be real, as a is %s", PARAMS[param].name,
                value->real, value->imaginary, dtype_name(call->operands[A].dtype));
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct product product = product_of(call);
    return check_real(call, ALPHA, error) && check_real(call, BETA, error) &&
           product_infer(&product, &outputs[OUT], error);
}

const struct op gemm_op = {
    .name = "gemm",
    .alias = "batched_gemm",
    .summary = "act(alpha * a @ b + beta * c + bias); batch axes and vectors as in numpy.matmul",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .detail = &(const struct product_reader){product_of},
    .specimen = &GEMM_SPECIMEN,
    .infer = infer,
    .cost = product_cost,
    .by_rows = product_by_rows,
    .lower = product_lower,
    .reference = product_reference,
};
