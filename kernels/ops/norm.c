/* rms_norm and layer_norm. */
#include <float.h>
#include <math.h>

#include "kernels/ops/rows.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/specimen.h"

/* rms_norm ends before BIAS. */
enum {
    X,
    WEIGHT,
    RESIDUAL,
    OUT,
    SUM,
    BIAS,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., D]", .summary = "f16, bf16 or f32, as is every operand"},
    [WEIGHT] = {"weight", "[D]", "multiplies the normalised row", .optional = true},
    [RESIDUAL] = {"residual", "[..., D]", "is added to x first", .optional = true},
    [OUT] = {"out", "[..., D]", "the result; it may be x or residual", .is_output = true,
             .may_alias = "x residual"},
    [SUM] = {"sum", "[..., D]", "x + residual, as it is normalised; it may be x or residual",
             .is_output = true, .optional = true, .may_alias = "x residual"},
    [BIAS] = {"bias", "[D]", "is added last", .optional = true},
};

enum {
    EPS,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec RMS_PARAMS[PARAM_COUNT] = {
    [EPS] = {"eps", "is added to the mean square", PARAM_REAL, "1e-6", .most = FLT_MAX},
    [OUT_DTYPE] = FLOAT_OUT_PARAM,
};

static const struct param_spec LAYER_PARAMS[PARAM_COUNT] = {
    [EPS] = {"eps", "is added to the variance", PARAM_REAL, "1e-5", .most = FLT_MAX},
    [OUT_DTYPE] = FLOAT_OUT_PARAM,
};

static kiln_dtype sum_dtype(const struct call *call) {
    return call->operands[tensor_present(&call->operands[SUM]) ? SUM : X].dtype;
}

static bool check_shape(const struct call *call, int operand, int rank, struct error *error) {
    const struct tensor *x = &call->operands[X], *tensor = &call->operands[operand];
    bool matches = tensor->rank == rank;
    for (int axis = 0; matches && axis < rank; axis++)
        matches = tensor->shape[axis] == x->shape[x->rank - rank + axis];
    return matches || !tensor_present(tensor) ||
           fail(error, KILN_BAD_SHAPE, "x is %s but %s is %s: it must have %s", shape_text(x).text,
                OPERANDS[operand].name, shape_text(tensor).text,
                operand == RESIDUAL ? "the same shape" : "only the last axis of x");
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X];
    if (!rows_check_x(call, error) || !check_shape(call, WEIGHT, 1, error) ||
        !check_shape(call, BIAS, 1, error) || !check_shape(call, RESIDUAL, x->rank, error))
        return false;
    for (int i = 0; i < call->op->operand_count; i++)
        if (!check_dtype_in(OPERANDS[i].name, call->operands[i].dtype, DTYPES_PLAIN, error))
            return false;
    outputs[OUT] = tensor_like(x, x->dtype);
    outputs[SUM] = tensor_like(x, sum_dtype(call));
    return choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[OUT].dtype, error);
}

static bool by_rows(const struct call *call, uint32_t operands) {
    return rows_by_rows_except(call, operands, 1U << WEIGHT | 1U << BIAS);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *operands = call->operands, *x = &operands[X];
    struct tensor weight = tensor_spread(&operands[WEIGHT], x), bias = tensor_spread(&operands[BIAS], x);
    const struct tensor *views[ROW_VIEWS] = {
        [ROW_X] = x,
        [ROW_OUT] = &operands[OUT],
        [ROW_RESIDUAL] = &operands[RESIDUAL],
        [ROW_SUM] = &operands[SUM],
        [ROW_WEIGHT] = &weight,
        [ROW_BIAS] = &bias,
    };
    struct rows_problem problem = {.eps = (float)call->params[EPS].real};
    if (sum_dtype(call) != KILN_F32 && (tensor_present(&operands[RESIDUAL]) || sum_dtype(call) != x->dtype))
        problem.sum_dtype = sum_dtype(call);
    return rows_solve(call, views, problem, planner, error);
}

static double value_or(const struct tensor *tensor, int64_t index, double absent) {
    return tensor_present(tensor) ? host_nth(tensor, index) : absent;
}

static void expect_row(const struct call *call, const struct host_row *row, struct expected *outputs) {
    const struct tensor *operands = call->operands;
    double *x = row->values, count = (double)row->columns, mean = 0, mean_size = 0, variance = 0;
    int64_t first = row->index * row->columns;
    for (int64_t i = 0; i < row->columns; i++) {
        x[i] = round_to_dtype(sum_dtype(call), (float)(x[i] + value_or(&operands[RESIDUAL], first + i, 0)));
        if (tensor_present(&operands[SUM]))
            outputs[SUM].values[first + i] = x[i];
        if (rows_kind_of(call) == ROWS_LAYER_NORM) {
            mean += x[i] / count;
            mean_size += fabs(x[i]) / count;
        }
    }
    for (int64_t i = 0; i < row->columns; i++)
        variance += (x[i] - mean) * (x[i] - mean) / count;
    double deviation = sqrt(variance + call->params[EPS].real), error = rows_sum_error(row->columns);
    for (int64_t i = 0; i < row->columns; i++) {
        double factor = value_or(&operands[WEIGHT], i, 1) / deviation;
        expect_near(&outputs[OUT], first + i, operands[OUT].dtype,
                    (x[i] - mean) * factor + value_or(&operands[BIAS], i, 0),
                    factor == 0 ? 0 : error * (fabs(x[i] - mean) + mean_size) * fabs(factor));
    }
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    return rows_reference(call, expect_row, outputs, error);
}

#define NORM_OP(kind)                                                                                        \
    .detail = &(const enum rows_kind){kind}, .operands = OPERANDS, .param_count = PARAM_COUNT,               \
    .specimen = &NORM_SPECIMEN, .infer = infer, .cost = rows_cost, .by_rows = by_rows, .lower = lower,       \
    .reference = reference

const struct op rms_norm_op = {
    .name = "rms_norm",
    .summary = "sum = x + residual; out = sum / sqrt(mean(sum^2) + eps) * weight, along the last axis",
    .operand_count = BIAS,
    .params = RMS_PARAMS,
    NORM_OP(ROWS_RMS_NORM),
};

const struct op layer_norm_op = {
    .name = "layer_norm",
    .summary = "sum = x + residual; out = (sum - mean(sum)) / sqrt(var(sum) + eps) * weight + bias",
    .operand_count = OPERAND_COUNT,
    .params = LAYER_PARAMS,
    NORM_OP(ROWS_LAYER_NORM),
};
