/* argmax and top_k. NaN is the greatest value, and of equal ones the lowest index comes first. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/rows.h"
#include "kernels/ops/scaled.h"

enum {
    X,
    OUT,
    INDICES
};

static const struct operand_spec ARGMAX_OPERANDS[] = {
    [X] = {"x", "[..., V]", .summary = "f16, bf16 or f32"},
    [OUT] = {"out", "[...]", "i64 or i32: the lowest index of each row's greatest value", .is_output = true},
};

static const struct operand_spec TOP_K_OPERANDS[] = {
    [X] = {"x", "[..., V]", .summary = "f16, bf16 or f32"},
    [OUT] = {"values", "[..., k]", "each row's greatest values, in falling order", .is_output = true},
    [INDICES] = {"indices", "[..., k]", "i64 or i32: where they are", .is_output = true, .optional = true},
};

enum {
    K,
    KEEPDIM = K,
    DIM,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec ARGMAX_PARAMS[PARAM_COUNT] = {
    [KEEPDIM] = KEEPDIM_PARAM,
    [DIM] = DIM_PARAM,
    [OUT_DTYPE] = INDEX_OUT_PARAM,
};

static const struct param_spec TOP_K_PARAMS[PARAM_COUNT] = {
    [K] = {"k", "how many values to give; it has no default", PARAM_INT, .max = PICK_MAX_K},
    [DIM] = DIM_PARAM,
    [OUT_DTYPE] = FLOAT_OUT_PARAM,
};

static bool infer_argmax(const struct call *call, struct tensor *outputs, struct error *error) {
    if (!rows_check_x(call, error) || !rows_check_columns(call, TENSOR_MAX_DIM, error))
        return false;
    outputs[OUT] = rows_reduced(call, KILN_I64, call->params[KEEPDIM].integer);
    return choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_INDEX, &outputs[OUT].dtype, error);
}

static bool infer_top_k(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X], *indices = &call->operands[INDICES];
    kiln_dtype asked = (kiln_dtype)call->params[OUT_DTYPE].integer, given = call->operands[OUT].dtype;
    int64_t k = call->params[K].integer;
    if (!call->params[K].given)
        return fail(error, KILN_BAD_PARAMETER, "parameter k is missing");
    if (!rows_check_x(call, error) || (k > 0 && !rows_check_columns(call, PICK_MAX_COLUMNS, error)) ||
        !check_dtype_in("out_dtype", asked, DTYPES_PLAIN, error) ||
        !check_dtype_in("values", given, DTYPES_PLAIN, error) ||
        !check_dtype_in("indices", indices->dtype, DTYPES_INDEX, error))
        return false;
    int axis = rows_axis(call);
    if (k > x->shape[axis])
        return fail(error, KILN_BAD_SHAPE,
                    "k is %" PRId64 " but x is %s, with only %" PRId64 " along axis %d", k,
                    shape_text(x).text, x->shape[axis], axis);
    outputs[OUT] = tensor_like(x, asked ? asked : given ? given : x->dtype);
    outputs[OUT].shape[axis] = k;
    outputs[INDICES] = tensor_like(&outputs[OUT], tensor_present(indices) ? indices->dtype : KILN_I64);
    return true;
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *views[ROW_VIEWS] = {[ROW_X] = &call->operands[X],
                                             [ROW_OUT] = &call->operands[OUT],
                                             [ROW_INDICES] = &call->operands[INDICES]};
    struct rows_problem problem = {.k = call->op == &top_k_op ? (int32_t)call->params[K].integer : 1};
    return rows_solve(call, views, problem, planner, error);
}

static bool is_above(double a, double b) {
    return a > b || (isnan(a) && !isnan(b));
}

static void expect_argmax(const struct call *call, const struct host_row *row, struct expected *outputs) {
    (void)call;
    int64_t best = 0;
    for (int64_t i = 1; i < row->columns; i++)
        best = is_above(row->values[i], row->values[best]) ? i : best;
    outputs[OUT].values[row->index] = (double)best;
}

/* Of pairs of a value and its index. */
static int compare_pairs(const void *first, const void *second) {
    const double *a = first, *b = second;
    return is_above(a[0], b[0]) ? -1 : is_above(b[0], a[0]) ? 1 : (a[1] > b[1]) - (a[1] < b[1]);
}

static void expect_top_k(const struct call *call, const struct host_row *row, struct expected *outputs) {
    double *pairs = row->values;
    for (int64_t i = row->columns - 1; i >= 0; i--) {
        pairs[2 * i] = row->values[i];
        pairs[2 * i + 1] = (double)i;
    }
    qsort(pairs, (size_t)row->columns, 2 * sizeof *pairs, compare_pairs);
    for (int64_t i = 0, k = call->params[K].integer; i < k; i++) {
        int64_t place = host_row_place(row, k, i);
        outputs[OUT].values[place] = round_to_dtype(call->operands[OUT].dtype, (float)pairs[2 * i]);
        if (tensor_present(&call->operands[INDICES]))
            outputs[INDICES].values[place] = pairs[2 * i + 1];
    }
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    return rows_reference(call, call->op == &top_k_op ? expect_top_k : expect_argmax, outputs, error);
}

#define PICK_OP(kind, specs)                                                                                 \
    .detail = &(const enum rows_kind){kind}, .operands = specs##_OPERANDS,                                   \
    .operand_count = sizeof specs##_OPERANDS / sizeof(struct operand_spec), .params = specs##_PARAMS,        \
    .param_count = PARAM_COUNT, .cost = rows_cost, .by_rows = rows_by_rows, .lower = lower,                  \
    .reference = reference

const struct op argmax_op = {
    .name = "argmax",
    .summary = "the index of the greatest value along one axis",
    .infer = infer_argmax,
    PICK_OP(ROWS_ARGMAX, ARGMAX),
};

const struct op top_k_op = {
    .name = "top_k",
    .alias = "topk",
    .summary = "the k greatest values along one axis, and their indices",
    .infer = infer_top_k,
    PICK_OP(ROWS_TOP_K, TOP_K),
};
