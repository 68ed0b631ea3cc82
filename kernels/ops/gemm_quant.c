#include "kernels/ops/convert.h"
#include "kernels/ops/quant_product.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

enum {
    A,
    A_SCALE,
    A_ZERO,
    B,
    B_SCALE,
    B_ZERO,
    BIAS,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [A] = {"a", "[..., K]", .summary = "activations: f16, bf16, f32, fp8, i8, u8, i4, u4 or e2m1"},
    SCALED_COMPANIONS("a"),
    [B] = {"b", "[N, K]", .summary = "weights, in any of those dtypes or a block dtype"},
    SCALED_COMPANIONS("b"),
    [BIAS] = {"bias", "broadcasts to out", "added before the activation", .optional = true},
    [OUT] = {"out", "[..., N]", "the result; i32 for i8 with no scale, zero, bias or act", .is_output = true},
};

enum {
    A_BLOCK,
    B_BLOCK,
    ACT,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [A_BLOCK] = SCALED_BLOCK_PARAM("a_"),
    [B_BLOCK] = SCALED_BLOCK_PARAM("b_"),
    [ACT] = PRODUCT_ACT_PARAM,
    [OUT_DTYPE] = SCALED_OUT_DTYPE_PARAM,
};

struct parts {
    struct scaled a, b;
    const struct tensor *bias, *out;
    enum activation act;
};

static struct parts parts_of(const struct call *call) {
    return (struct parts){scaled_of(call, A, "a_", A_BLOCK), scaled_of(call, B, "b_", B_BLOCK),
                          &call->operands[BIAS], &call->operands[OUT],
                          (enum activation)call->params[ACT].integer};
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct parts parts = parts_of(call);
    const struct tensor *a = parts.a.values, *b = parts.b.values;
    if (a->rank == 0)
        return fail(error, KILN_BAD_SHAPE, "a is a scalar but needs at least one axis");
    if (!quant_check_rank("b", b, 2, "[N, K]", error) || !quant_check_factors(&parts.a, &parts.b, error) ||
        !check_dtype_in("bias", parts.bias->dtype, DTYPES_PLAIN, error))
        return false;
    bool exact = quant_is_integer(&parts.a, &parts.b) && !tensor_present(parts.bias) && parts.act == ACT_NONE;
    struct tensor *out = &outputs[OUT];
    *out = tensor_like(a, exact ? KILN_I32 : plain_dtype_for(a->dtype));
    out->shape[out->rank - 1] = b->shape[0];
    return product_check_addend("bias", parts.bias, out, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN | DTYPE_BIT(out->dtype), &out->dtype, error);
}

static struct op_cost cost(const struct call *call) {
    struct parts parts = parts_of(call);
    return (struct op_cost){
        .flops = 2 * (double)leading_rows(parts.a.values) * (double)tensor_elements(parts.b.values),
        .bytes = scaled_bytes(&parts.a) + scaled_bytes(&parts.b) + stored_bytes(parts.bias) +
                 stored_bytes(parts.out),
    };
}

static bool by_rows(const struct call *call, uint32_t operands) {
    struct parts parts = parts_of(call);
    return !(operands & (1U << B | 1U << B_SCALE | 1U << B_ZERO)) &&
           product_factor_by_rows(call, operands, parts.a.values) &&
           scaled_by_rows(call, operands, &parts.a) &&
           product_addend_by_rows(call, operands, parts.bias, parts.out);
}

static bool set_bias(struct quant_view *view, const struct parts *parts, struct planner *planner,
                     struct error *error) {
    struct tensor spread = tensor_spread(parts->bias, parts->out);
    if (!tensor_present(parts->bias) || quant_view_of_rows(&spread, view))
        return true;
    struct tensor copy = quant_claim_rows(parts->out, spread.dtype, planner);
    return quant_view_of_rows(&copy, view) && convert_copy(&spread, &copy, planner, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct parts parts = parts_of(call);
    if (tensor_elements(parts.out) == 0)
        return true;
    int32_t rows = (int32_t)leading_rows(parts.out);
    struct quant_gemm_problem problem = {.m = rows, .call_rows = rows, .act = parts.act};
    if (!quant_set_factors(&problem, &parts.a, &parts.b, planner, error) ||
        !set_bias(&problem.bias, &parts, planner, error))
        return false;
    if (quant_view_of_rows(parts.out, &problem.out))
        return planner->solve(planner, &quant_gemm_family, &problem, error);
    struct tensor result = quant_claim_rows(parts.out, parts.out->dtype, planner);
    return quant_view_of_rows(&result, &problem.out) &&
           planner->solve(planner, &quant_gemm_family, &problem, error) &&
           convert_copy(&result, parts.out, planner, error);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    struct parts parts = parts_of(call);
    struct row_span all = {.rows = (int32_t)leading_rows(parts.out),
                           .n = (int32_t)parts.b.values->shape[0],
                           .k = (int32_t)parts.b.values->shape[1]};
    return expected_allocate(&outputs[OUT], tensor_elements(parts.out), error) &&
           quant_reference_span(&parts.a, &parts.b, all, parts.bias, parts.act, parts.out, &outputs[OUT],
                                error);
}

const struct op gemm_quant_op = {
    .name = "gemm_quant",
    .summary = "act(a @ b.T + bias), of the dequantized values",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .main_family = &quant_gemm_family,
    .specimen = &GEMM_QUANT_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = reference,
};
