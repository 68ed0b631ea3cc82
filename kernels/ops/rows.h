/* What the descriptions of ops along one axis share. Such an op's first operand is `x`, and its `detail`
 * points to its rows_kind. */
#ifndef KILN_KERNELS_ROWS_H
#define KILN_KERNELS_ROWS_H

#include "kernels/ops/family.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/rows_problem.h"

#define DIM_PARAM                                                                                            \
    {                                                                                                        \
        "dim", "the axis to work along; a negative one counts from the last", PARAM_INT, "-1",               \
            .min = -KILN_MAX_RANK, .max = KILN_MAX_RANK - 1                                                  \
    }
#define KEEPDIM_PARAM                                                                                        \
    { "keepdim", "1 leaves that axis in the output, with size 1", PARAM_INT, "0", .max = 1 }
#define FLOAT_OUT_PARAM                                                                                      \
    { "out_dtype", "f16, bf16 or f32; by default that of the output, or else of x", .type = PARAM_DTYPE }
#define INDEX_OUT_PARAM                                                                                      \
    { "out_dtype", "i32 or i64; by default that of out, or else i64", .type = PARAM_DTYPE }

static inline enum rows_kind rows_kind_of(const struct call *call) {
    return *(const enum rows_kind *)call->op->detail;
}

/* The axis of x that the parameter `dim` names, or the last for an op without one. */
int rows_axis(const struct call *call);

/* Checks that x is of floats and has that axis. */
bool rows_check_x(const struct call *call, struct error *error);

/* For ops that choose among a row's columns: there must be from 1 to `most`. */
bool rows_check_columns(const struct call *call, int64_t most, struct error *error);

/* The shape of x with one element for each row. */
struct tensor rows_reduced(const struct call *call, kiln_dtype dtype, bool keepdim);

struct op_cost rows_cost(const struct call *call);

/* by_rows, for an op whose operands all have the rows of x, except those with a bit in `whole`. */
bool rows_by_rows_except(const struct call *call, uint32_t operands, uint32_t whole);
bool rows_by_rows(const struct call *call, uint32_t operands);

/* Completes a problem that has only its parameters, and solves it unless there is nothing to write. `views`
 * are NULL or absent, or have the rank of x, or lack only its axis. */
bool rows_solve(const struct call *call, const struct tensor *const views[ROW_VIEWS],
                struct rows_problem problem, struct planner *planner, struct error *error);

/* How many columns each part of a row has: a multiple of `least`. */
int32_t rows_part_columns(int32_t columns, int32_t least);

/* For references: one row of x. */
struct host_row {
    int64_t index, columns;
    int64_t inner; /* the elements of the axes after the row's own */
    double *values;
};

/* The row-major index of a column of the row, in a tensor whose rows have `columns`. */
static inline int64_t host_row_place(const struct host_row *row, int64_t columns, int64_t column) {
    return (row->index / row->inner * columns + column) * row->inner + row->index % row->inner;
}

typedef void expect_row_fn(const struct call *call, const struct host_row *row, struct expected *outputs);

/* Allocates the outputs that are present, and has each row fill its part. `values` has room for twice the
 * columns, and may be changed. */
bool rows_reference(const struct call *call, expect_row_fn *expect_row, struct expected *outputs,
                    struct error *error);

/* The most that a kernel's sum of `count` terms is off, as a part of the sum of their sizes. */
double rows_sum_error(int64_t count);

/* An element may be off by `slack` before it is rounded. */
void expect_near(struct expected *expected, int64_t index, kiln_dtype dtype, double value, double slack);

#endif
