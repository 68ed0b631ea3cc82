/* softmax, log_softmax, sum and mean. */
#include <float.h>
#include <math.h>

#include "kernels/ops/rows.h"
#include "kernels/ops/scaled.h"

enum {
    X,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec SOFTMAX_OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., N]", .summary = "f16, bf16 or f32"},
    [OUT] = {"out", "[..., N]", "the result; it may be x", .is_output = true, .may_alias = "x"},
};

static const struct operand_spec SUM_OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., N]", .summary = "f16, bf16 or f32"},
    [OUT] = {"out", "[...]", "one value for each row", .is_output = true},
};

enum {
    DIM,
    SCALE,
    KEEPDIM = SCALE,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec SOFTMAX_PARAMS[PARAM_COUNT] = {
    [DIM] = DIM_PARAM,
    [SCALE] = {"scale", "multiplies x first", PARAM_REAL, "1", .least = -FLT_MAX, .most = FLT_MAX},
    [OUT_DTYPE] = FLOAT_OUT_PARAM,
};

static const struct param_spec SUM_PARAMS[PARAM_COUNT] = {
    [DIM] = DIM_PARAM,
    [KEEPDIM] = KEEPDIM_PARAM,
    [OUT_DTYPE] = FLOAT_OUT_PARAM,
};

static bool is_softmax(const struct call *call) {
    return call->op->params == SOFTMAX_PARAMS;
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X];
    if (!rows_check_x(call, error))
        return false;
    outputs[OUT] = is_softmax(call) ? tensor_like(x, x->dtype)
                                    : rows_reduced(call, x->dtype, call->params[KEEPDIM].integer);
    return choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[OUT].dtype, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *views[ROW_VIEWS] = {[ROW_X] = &call->operands[X], [ROW_OUT] = &call->operands[OUT]};
    struct rows_problem problem = {.scale = is_softmax(call) ? (float)call->params[SCALE].real : 1};
    return rows_solve(call, views, problem, planner, error);
}

static void expect_softmax(const struct call *call, const struct host_row *row, struct expected *outputs) {
    double *x = row->values, scale = call->params[SCALE].real, most = -INFINITY, total = 0;
    for (int64_t i = 0; i < row->columns; i++) {
        x[i] *= scale;
        most = fmax(most, x[i]);
    }
    for (int64_t i = 0; i < row->columns; i++)
        total += exp(x[i] - most);
    for (int64_t i = 0; i < row->columns; i++) {
        double value = x[i] - most - log(total);
        double slack = rows_sum_error(row->columns) + 0x1p-21 * (fabs(value) + (scale == 1 ? 0 : fabs(most)));
        if (rows_kind_of(call) == ROWS_SOFTMAX) {
            value = exp(value);
            slack = (value > 0 ? value * slack : 0) + 2 * FLT_MIN; /* subnormal results may be zero */
        }
        expect_near(&outputs[OUT], host_row_place(row, row->columns, i), call->operands[OUT].dtype, value,
                    slack);
    }
}

static void expect_sum(const struct call *call, const struct host_row *row, struct expected *outputs) {
    double total = 0, sizes = 0, divisor = rows_kind_of(call) == ROWS_MEAN ? (double)row->columns : 1;
    for (int64_t i = 0; i < row->columns; i++) {
        total += row->values[i];
        sizes += fabs(row->values[i]);
    }
    expect_near(&outputs[OUT], row->index, call->operands[OUT].dtype, total / divisor,
                rows_sum_error(row->columns) * sizes / divisor);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    return rows_reference(call, is_softmax(call) ? expect_softmax : expect_sum, outputs, error);
}

#define REDUCE_OP(kind, specs)                                                                               \
    .detail = &(const enum rows_kind){kind}, .operands = specs##_OPERANDS, .operand_count = OPERAND_COUNT,   \
    .params = specs##_PARAMS, .param_count = PARAM_COUNT, .infer = infer, .cost = rows_cost,                 \
    .by_rows = rows_by_rows, .lower = lower, .reference = reference

const struct op softmax_op = {
    .name = "softmax",
    .summary = "out = exp(scale * x) / sum(exp(scale * x)), along one axis",
    REDUCE_OP(ROWS_SOFTMAX, SOFTMAX),
};

const struct op log_softmax_op = {
    .name = "log_softmax",
    .summary = "out = scale * x - log(sum(exp(scale * x))), along one axis",
    REDUCE_OP(ROWS_LOG_SOFTMAX, SOFTMAX),
};

const struct op sum_op = {.name = "sum", .summary = "the sum along one axis", REDUCE_OP(ROWS_SUM, SUM)};

const struct op mean_op = {.name = "mean", .summary = "the mean along one axis", REDUCE_OP(ROWS_MEAN, SUM)};
