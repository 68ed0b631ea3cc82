#include "kernels/ops/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/scaled.h"

static int64_t dim_of(const struct call *call) {
    for (int i = 0; i < call->op->param_count; i++)
        if (strcmp(call->op->params[i].name, "dim") == 0)
            return call->params[i].integer;
    return -1;
}

int rows_axis(const struct call *call) {
    int dim = (int)dim_of(call);
    return dim < 0 ? dim + call->operands[0].rank : dim;
}

bool rows_check_x(const struct call *call, struct error *error) {
    const struct tensor *x = &call->operands[0];
    const char *name = call->op->operands[0].name;
    int axis = rows_axis(call);
    if (x->rank == 0)
        return fail(error, KILN_BAD_SHAPE, "%s is [] but must have at least one axis", name);
    if (axis < 0 || axis >= x->rank)
        return fail(error, KILN_BAD_PARAMETER, "dim is %" PRId64 " but %s is %s, so it must be from %d to %d",
                    dim_of(call), name, shape_text(x).text, -x->rank, x->rank - 1);
    return check_dtype_in(name, x->dtype, DTYPES_PLAIN, error);
}

bool rows_check_columns(const struct call *call, int64_t most, struct error *error) {
    const struct tensor *x = &call->operands[0];
    int axis = rows_axis(call);
    return (x->shape[axis] >= 1 && x->shape[axis] <= most) ||
           fail(error, x->shape[axis] ? KILN_LIMIT_EXCEEDED : KILN_BAD_SHAPE,
                "%s is %s, but its axis %d must have from 1 to %" PRId64 " elements to choose among",
                call->op->operands[0].name, shape_text(x).text, axis, most);
}

struct tensor rows_reduced(const struct call *call, kiln_dtype dtype, bool keepdim) {
    const struct tensor *x = &call->operands[0];
    struct tensor out = {.dtype = dtype};
    for (int axis = 0, own = rows_axis(call); axis < x->rank; axis++)
        if (axis != own || keepdim)
            out.shape[out.rank++] = axis == own ? 1 : x->shape[axis];
    return out;
}

struct op_cost rows_cost(const struct call *call) {
    struct op_cost total = {.flops = 4 * (double)tensor_elements(&call->operands[0])};
    for (int i = 0; i < call->op->operand_count; i++)
        total.bytes += stored_bytes(&call->operands[i]);
    return total;
}

bool rows_by_rows_except(const struct call *call, uint32_t operands, uint32_t whole) {
    for (int i = 0; i < call->op->operand_count; i++)
        if (tensor_present(&call->operands[i]) && (operands >> i & 1) == (whole >> i & 1))
            return false;
    return rows_axis(call) > 0;
}

bool rows_by_rows(const struct call *call, uint32_t operands) {
    return rows_by_rows_except(call, operands, 0);
}

/* Adds an axis of rows, or folds it into the last one where every view allows. */
static void add_axis(struct rows_problem *problem, int64_t size, const int64_t strides[ROW_VIEWS]) {
    int last = problem->rank - 1;
    bool folds = last >= 0 && problem->shape[last] * size <= TENSOR_MAX_DIM;
    for (int i = 0; folds && i < ROW_VIEWS; i++)
        folds = strides[i] == problem->views[i].strides[last] * problem->shape[last];
    problem->rows *= size;
    if (folds) {
        problem->shape[last] *= (int32_t)size;
        return;
    }
    for (int i = 0; i < ROW_VIEWS; i++)
        problem->views[i].strides[problem->rank] = strides[i];
    problem->shape[problem->rank++] = (int32_t)size;
}

/* In bytes, along an axis of x. */
static int64_t stride_along(const struct tensor *view, const struct tensor *x, int own, int axis) {
    if (!view || !tensor_present(view) || (view->rank < x->rank && axis == own))
        return 0;
    return view->strides[axis - (view->rank < x->rank && axis > own)] * dtype_size(view->dtype);
}

bool rows_solve(const struct call *call, const struct tensor *const views[ROW_VIEWS],
                struct rows_problem problem, struct planner *planner, struct error *error) {
    if (tensor_elements(views[ROW_OUT]) == 0)
        return true;
    const struct tensor *x = views[ROW_X];
    int own = rows_axis(call);
    problem.kind = rows_kind_of(call);
    problem.columns = (int32_t)x->shape[own];
    problem.rows = 1;
    for (int i = 0; i < ROW_VIEWS; i++)
        if (views[i])
            problem.views[i] = (struct row_view){.address = views[i]->address,
                                                 .step = stride_along(views[i], x, own, own),
                                                 .dtype = views[i]->dtype,
                                                 .is_weights = views[i]->is_weights};
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        int64_t strides[ROW_VIEWS];
        for (int i = 0; i < ROW_VIEWS; i++)
            strides[i] = stride_along(views[i], x, own, axis);
        if (axis != own && x->shape[axis] > 1)
            add_axis(&problem, x->shape[axis], strides);
    }
    if (problem.rank == 0)
        problem.shape[problem.rank++] = 1;
    return planner->solve(planner, problem.kind < ROWS_ARGMAX ? &rows_family : &pick_family, &problem, error);
}

int32_t rows_part_columns(int32_t columns, int32_t least) {
    return (int32_t)round_up(larger(divide_up(columns, ROW_MOST_PARTS), 1), least);
}

bool rows_reference(const struct call *call, expect_row_fn *expect_row, struct expected *outputs,
                    struct error *error) {
    int64_t written = 0;
    for (int i = 0; i < call->op->operand_count; i++) {
        if (!call->op->operands[i].is_output || !tensor_present(&call->operands[i]))
            continue;
        written += tensor_elements(&call->operands[i]);
        if (!expected_allocate(&outputs[i], tensor_elements(&call->operands[i]), error))
            return false;
    }
    if (written == 0)
        return true;
    const struct tensor *x = &call->operands[0], reduced = rows_reduced(call, x->dtype, false);
    int own = rows_axis(call);
    struct host_row row = {.columns = x->shape[own], .inner = 1};
    for (int axis = own + 1; axis < x->rank; axis++)
        row.inner *= x->shape[axis];
    row.values = malloc((2 * (size_t)row.columns + 1) * sizeof *row.values);
    if (!row.values)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a row of %" PRId64, row.columns);
    for (int64_t rows = tensor_elements(&reduced); row.index < rows; row.index++) {
        int64_t start = row.columns ? element_offset(x, host_row_place(&row, row.columns, 0)) : 0;
        for (int64_t i = 0; i < row.columns; i++)
            row.values[i] = host_value(x, start + i * x->strides[own]);
        expect_row(call, &row, outputs);
    }
    free(row.values);
    return true;
}

/* Kernels add no more than 2^14 columns in one go, and in several lanes. */
double rows_sum_error(int64_t count) {
    return 0x1p-24 * (16 + sqrt((double)smaller(count, 1 << 14)));
}

void expect_near(struct expected *expected, int64_t index, kiln_dtype dtype, double value, double slack) {
    expected->values[index] = value;
    if (isfinite(value))
        expected->bounds[index] = slack + rounding_error(dtype, fabs(value) + slack);
}
