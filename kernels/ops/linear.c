#include "kernels/ops/product.h"
#include "kernels/ops/specimen.h"

enum {
    X,
    W,
    BIAS,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., K]", .summary = "activations: f16, bf16 or f32; or f64, c64 or c128 for all operands"},
    [W] = {"w", "[N, K]", .summary = "weights: x's dtype, or f16 or bf16 when x is f32"},
    [BIAS] = {"bias", "broadcasts to out", "added before the activation", .optional = true},
    [OUT] = {"out", "[..., N]", "the result", .is_output = true},
};

enum {
    ACT,
    TRANS_W,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [ACT] = PRODUCT_ACT_PARAM,
    [TRANS_W] = {"trans_w", "n when w is [K, N]; c conjugates a w of [N, K]", PARAM_CHOICE, "t",
                 .choices = TRANSPOSE_NAMES},
    [OUT_DTYPE] = PRODUCT_OUT_DTYPE_PARAM,
};

static struct product product_of(const struct call *call) {
    static const struct tensor ABSENT;
    return (struct product){
        .a = product_factor("x", &call->operands[X], 0),
        .b = product_factor("w", &call->operands[W], call->params[TRANS_W].integer),
        .bias = &call->operands[BIAS],
        .c = &ABSENT,
        .out = &call->operands[OUT],
        .alpha = 1,
        .act = (enum activation)call->params[ACT].integer,
        .out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer,
    };
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct product product = product_of(call);
    if (call->operands[W].rank != 2)
        return fail(error, KILN_BAD_SHAPE, "w is %s but must have two axes",
                    shape_text(&call->operands[W]).text);
    return product_infer(&product, &outputs[OUT], error);
}

const struct op linear_op = {
    .name = "linear",
    .alias = "linear_general",
    .summary = "act(x @ w.T + bias)",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .detail = &(const struct product_reader){product_of},
    .specimen = &LINEAR_SPECIMEN,
    .infer = infer,
    .cost = product_cost,
    .by_rows = product_by_rows,
    .lower = product_lower,
    .reference = product_reference,
};
