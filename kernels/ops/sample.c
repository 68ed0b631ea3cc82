/* sample: a Gumbel-max draw among the logits that the filters keep. docs/ops.md defines it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/random.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/specimen.h"

enum {
    LOGITS,
    TEMPERATURE,
    TOP_K,
    TOP_P,
    MIN_P,
    SEEDS,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [LOGITS] = {"logits", "[T, V]", .summary = "f16, bf16 or f32"},
    [TEMPERATURE] = {"temperature", "[T]", "f32: divides the logits; 0 is argmax; by default 1",
                     .optional = true},
    [TOP_K] = {"top_k", "[T]", "i32: keeps that many of the greatest; 0 keeps all", .optional = true},
    [TOP_P] = {"top_p", "[T]", "f32: then keeps the fewest with that probability; 1 keeps all",
               .optional = true},
    [MIN_P] = {"min_p", "[T]", "f32: then keeps those with that part of the greatest probability",
               .optional = true},
    [SEEDS] = {"seeds", "[T]", .summary = "i64: equal seeds give equal draws, so change them each step"},
    [OUT] = {"out", "[T]", "i64 or i32: the index drawn", .is_output = true},
};

static const struct param_spec PARAMS[] = {INDEX_OUT_PARAM};

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[OPERAND_COUNT] = {"TV", "T", "T", "T", "T", "T"};
    static const kiln_dtype DTYPES[OPERAND_COUNT] = {[TEMPERATURE] = KILN_F32,
                                                     [TOP_K] = KILN_I32,
                                                     [TOP_P] = KILN_F32,
                                                     [MIN_P] = KILN_F32,
                                                     [SEEDS] = KILN_I64};
    if (!call_check_axes(call, AXES, error) || !rows_check_x(call, error) ||
        !rows_check_columns(call, PICK_MAX_COLUMNS, error))
        return false;
    for (int i = TEMPERATURE; i <= SEEDS; i++)
        if (!check_dtype_in(OPERANDS[i].name, call->operands[i].dtype, DTYPE_BIT(DTYPES[i]), error))
            return false;
    outputs[OUT] = rows_reduced(call, KILN_I64, false);
    return choose_out_dtype(call, OUT, 0, DTYPES_INDEX, &outputs[OUT].dtype, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *operands = call->operands;
    const struct tensor *views[ROW_VIEWS] = {
        [ROW_X] = &operands[LOGITS],
        [ROW_OUT] = &operands[OUT],
        [ROW_TEMPERATURE] = &operands[TEMPERATURE],
        [ROW_TOP_K] = &operands[TOP_K],
        [ROW_TOP_P] = &operands[TOP_P],
        [ROW_MIN_P] = &operands[MIN_P],
        [ROW_SEEDS] = &operands[SEEDS],
    };
    return rows_solve(call, views, (struct rows_problem){0}, planner, error);
}

static double option(const struct call *call, const struct host_row *row, int operand, double absent) {
    const struct tensor *tensor = &call->operands[operand];
    return tensor_present(tensor) ? host_nth(tensor, row->index) : absent;
}

static int compare_falling(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a < b) - (a > b);
}

/* The least logit that the filters keep. A `lean` of 1 keeps all that a kernel's rounding might, and -1 only
 * what it must. */
static double least_kept(const struct call *call, const struct host_row *row, const double *sorted,
                         double temperature, double lean) {
    double top_k = option(call, row, TOP_K, 0), top_p = option(call, row, TOP_P, 1),
           min_p = option(call, row, MIN_P, 0), total = 0, before = 0;
    int64_t count = top_k > 0 && top_k < (double)row->columns ? (int64_t)top_k : row->columns;
    double least = sorted[count - 1];
    if (top_p < 1) {
        for (count = 0; count < row->columns && sorted[count] >= least; count++)
            total += exp((sorted[count] - sorted[0]) / temperature);
        double mass = top_p * total + lean * (0x1p-18 * total + 0x1p-31 * (double)count);
        for (int64_t i = 0; i < count && (i == 0 || before < mass); i++) {
            before += exp((sorted[i] - sorted[0]) / temperature);
            least = sorted[i];
        }
    }
    if (min_p > 0) {
        double depth = -log(fmin(min_p, 1)) * temperature;
        double slack = 0x1p-20 * (fabs(sorted[0]) + depth + temperature);
        least = fmax(least, fmin(sorted[0] - depth - (min_p < 1 ? lean * slack : 0), sorted[0]));
    }
    return least;
}

/* The winner, or -1 where rounding could change it. */
static int64_t draw(const struct call *call, const struct host_row *row, double temperature) {
    const struct tensor *seeds = &call->operands[SEEDS];
    double *x = row->values, *sorted = x + row->columns, best = -INFINITY, second = -INFINITY;
    memcpy(sorted, x, (size_t)row->columns * sizeof *x);
    qsort(sorted, (size_t)row->columns, sizeof *x, compare_falling);
    double may_keep = least_kept(call, row, sorted, temperature, 1);
    uint64_t seed;
    memcpy(&seed, host_element(seeds, element_offset(seeds, row->index)), sizeof seed);
    uint64_t state = random_bits(&seed);
    int64_t winner = 0;
    for (int64_t i = 0; i < row->columns; i++) {
        double uniform = ((double)(random_bits(&state) >> 32) + 0.5) * 0x1p-32;
        double score = x[i] < may_keep ? -INFINITY : (x[i] - sorted[0]) / temperature - log(-log1p(-uniform));
        second = fmax(second, fmin(score, best));
        winner = score > best ? i : winner;
        best = fmax(best, score);
    }
    return best - second > 1e-4 && x[winner] >= least_kept(call, row, sorted, temperature, -1) ? winner : -1;
}

static void expect_row(const struct call *call, const struct host_row *row, struct expected *outputs) {
    const double *x = row->values, temperature = option(call, row, TEMPERATURE, 1);
    int64_t chosen = 0;
    for (int64_t i = 1; i < row->columns && !isnan(x[chosen]); i++)
        chosen = x[i] <= x[chosen] ? chosen : i;
    if (temperature >= 0x1p-100 && isfinite(x[chosen]))
        chosen = draw(call, row, fmin(temperature, 0x1p100));
    double middle = (double)(row->columns - 1) / 2;
    outputs[OUT].values[row->index] = chosen < 0 ? middle : (double)chosen;
    outputs[OUT].bounds[row->index] = chosen < 0 ? middle : 0;
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    return rows_reference(call, expect_row, outputs, error);
}

const struct op sample_op = {
    .name = "sample",
    .summary = "draws an index from each row of logits, after temperature, top-k, top-p and min-p",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = sizeof PARAMS / sizeof *PARAMS,
    .detail = &(const enum rows_kind){ROWS_SAMPLE},
    .specimen = &SAMPLE_SPECIMEN,
    .infer = infer,
    .cost = rows_cost,
    .by_rows = rows_by_rows,
    .lower = lower,
    .reference = reference,
};
