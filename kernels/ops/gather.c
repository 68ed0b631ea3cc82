/* gather and scatter: a copy between a list, which has the shape of the ids, and a table that they index. */
#include <inttypes.h>
#include <math.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/specimen.h"

enum {
    X,
    IDS,
    OUT,
    OPERAND_COUNT
};

#define VALUES "f16, bf16, f32, i32 or i64"

static const struct operand_spec GATHER_OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., V, ...]", .summary = VALUES "; another axis is 1, or no shorter than that of ids"},
    [IDS] = {"ids", "[..., n, ...]", .summary = "i32 or i64, from 0 to V - 1"},
    [OUT] = {"out", "that of ids", "the result", .is_output = true},
};

static const struct operand_spec SCATTER_OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "broadcasts to ids", .summary = VALUES},
    [IDS] = {"ids", "[..., n, ...]", .summary = "i32 or i64, from 0 to V - 1"},
    [OUT] = {"out", "[..., V, ...]", "another axis is 1, or no shorter than that of ids", .is_output = true,
             .in_place = true},
};

enum {
    DIM,
    CHECKED,
    OUT_DTYPE
};

static const struct param_spec GATHER_PARAMS[] = {
    [DIM] = DIM_PARAM,
    [CHECKED] = {"checked", "with 0, a bad id gives NaN or -1 and no error", PARAM_INT, "1", .max = 1},
    [OUT_DTYPE] = ELEMENTWISE_OUT_DTYPE_PARAM,
};

static const struct param_spec SCATTER_PARAMS[] = {
    [DIM] = DIM_PARAM,
    [CHECKED] = {"checked", "with 0, a bad id is skipped with no error", PARAM_INT, "1", .max = 1},
};

static int table_index(const struct call *call) {
    return call->op == &gather_op ? X : OUT;
}

static int axis_of(const struct call *call) {
    int dim = (int)call->params[DIM].integer;
    return dim < 0 ? dim + call->operands[IDS].rank : dim;
}

static bool check_ids(const struct call *call, struct error *error) {
    const struct tensor *ids = &call->operands[IDS], *table = &call->operands[table_index(call)];
    const char *name = call->op->operands[table_index(call)].name;
    const int own = axis_of(call);
    if (ids->rank == KILN_MAX_RANK || tensor_elements(ids) > TENSOR_MAX_DIM)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "ids is %s, over the limit of %d axes or of %" PRId64 " elements", shape_text(ids).text,
                    KILN_MAX_RANK - 1, TENSOR_MAX_DIM);
    if (ids->rank != table->rank)
        return fail(error, KILN_BAD_SHAPE, "ids is %s but %s is %s: their ranks differ", shape_text(ids).text,
                    name, shape_text(table).text);
    if (own < 0 || own >= ids->rank)
        return fail(error, KILN_BAD_PARAMETER, "dim is %" PRId64 ", but ids is %s and has no such axis",
                    call->params[DIM].integer, shape_text(ids).text);
    for (int axis = 0; axis < ids->rank; axis++)
        if (axis != own && ids->shape[axis] > table->shape[axis] && table->shape[axis] != 1)
            return fail(error, KILN_BAD_SHAPE, "ids is %s but %s is %s, which is shorter along axis %d",
                        shape_text(ids).text, name, shape_text(table).text, axis);
    return check_dtype_in("ids", ids->dtype, DTYPES_INDEX, error) &&
           check_dtype_in("x", call->operands[X].dtype, DTYPES_PLAIN | DTYPES_INDEX, error);
}

static unsigned dtypes_like(const struct tensor *x) {
    return dtype_is_integer(x->dtype) ? DTYPES_INDEX : DTYPES_PLAIN;
}

static bool infer_gather(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X];
    outputs[OUT] = tensor_like(&call->operands[IDS], x->dtype);
    return check_ids(call, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, dtypes_like(x), &outputs[OUT].dtype, error);
}

static bool infer_scatter(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X], *ids = &call->operands[IDS];
    outputs[OUT] = call->operands[OUT];
    return check_ids(call, error) && check_dtype_in("out", outputs[OUT].dtype, dtypes_like(x), error) &&
           (tensor_broadcasts_to(x, ids) ||
            fail(error, KILN_BAD_SHAPE, "x is %s, which does not broadcast to the %s of ids",
                 shape_text(x).text, shape_text(ids).text));
}

static struct op_cost cost(const struct call *call) {
    int64_t size = dtype_size(call->operands[X].dtype) + dtype_size(call->operands[OUT].dtype);
    return (struct op_cost){.bytes = (double)(tensor_elements(&call->operands[IDS]) * size)};
}

/* Along the first axis, only a table that all rows read alike will do. */
static bool by_rows(const struct call *call, uint32_t operands) {
    const struct tensor *x = &call->operands[X], *ids = &call->operands[IDS];
    const bool x_has_rows = operands >> X & 1;
    if ((operands | 1U << X) != (1U << X | 1U << IDS | 1U << OUT))
        return false;
    return axis_of(call) == 0 ? call->op == &gather_op && !x_has_rows
                              : broadcasts_by_rows(x, x_has_rows, ids);
}

static int64_t table_length(const struct call *call) {
    return call->operands[table_index(call)].shape[axis_of(call)];
}

static bool index_range(const struct call *call, int operand, struct index_fault *range) {
    if (operand != IDS || !call->params[CHECKED].integer)
        return false;
    range->operand = INDEX_IDS;
    range->least = 0;
    range->most = table_length(call) - 1;
    return true;
}

/* The table's elements for ids of 0, in the shape of the ids. */
static struct tensor table_origin(const struct call *call) {
    const struct tensor *ids = &call->operands[IDS];
    struct tensor origin = call->operands[table_index(call)];
    for (int axis = 0; axis < ids->rank; axis++) {
        if (axis == axis_of(call) || origin.shape[axis] == 1)
            origin.strides[axis] = 0;
        origin.shape[axis] = ids->shape[axis];
    }
    return origin;
}

/* A kernel takes one id for each row. Unless the last axis repeats them, a row is one element. */
static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *table = &call->operands[table_index(call)];
    struct tensor ids = call->operands[IDS];
    if (tensor_elements(&ids) == 0)
        return true;
    struct tensor tensors[WALK_VIEWS] = {
        [WALK_A] = tensor_spread(&call->operands[X], &ids), [WALK_C] = ids, [WALK_OUT] = call->operands[OUT]};
    tensors[call->op == &gather_op ? WALK_A : WALK_OUT] = table_origin(call);
    const int last = ids.rank - 1;
    if (ids.strides[last] == 0 && ids.shape[last] > 1)
        ids.shape[last] = 1;
    else
        for (int view = 0; view < WALK_VIEWS; view++)
            tensors[view].shape[tensors[view].rank++] = 1;
    const kiln_dtype from = call->operands[X].dtype;
    struct elementwise_problem problem = {.function = ELEMENT_LOOK_UP,
                                          .on_integers =
                                              from == call->operands[OUT].dtype || dtype_is_integer(from),
                                          .ids = id_range_of(&ids, table_length(call)),
                                          .walk = walk_of(tensors, 1)};
    *(call->op == &gather_op ? &problem.ids.stride : &problem.ids.out_stride) =
        table->strides[axis_of(call)] * dtype_size(table->dtype);
    if (!call->params[CHECKED].integer)
        problem.ids.if_bad = call->op == &gather_op ? BAD_ID_GIVES_ONES : BAD_ID_IS_SKIPPED;
    return planner->solve(planner, &elementwise_family, &problem, error);
}

/* The row-major index in the table of the element that the `index`th id names. */
static int64_t table_place(const struct call *call, int64_t index, int64_t id) {
    const struct tensor *ids = &call->operands[IDS], *table = &call->operands[table_index(call)];
    int64_t place = 0, step = 1;
    for (int axis = ids->rank - 1; axis >= 0; index /= ids->shape[axis], step *= table->shape[axis--])
        place += step * (axis == axis_of(call) ? id : index % ids->shape[axis] % table->shape[axis]);
    return place;
}

static double converted(double value, kiln_dtype dtype) {
    return dtype == KILN_I64   ? value
           : dtype == KILN_I32 ? (double)(int32_t)(int64_t)value
                               : (double)round_to_dtype(dtype, (float)value);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *x = &call->operands[X], *ids = &call->operands[IDS], *out = &call->operands[OUT];
    const bool gathers = call->op == &gather_op;
    if (!expected_allocate(&outputs[OUT], tensor_elements(out), error))
        return false;
    double *values = outputs[OUT].values;
    for (int64_t i = 0; i < tensor_elements(out); i++)
        values[i] = !gathers ? host_nth(out, i) : dtype_is_integer(out->dtype) ? -1 : NAN;
    struct tensor list = gathers ? *x : tensor_spread(x, ids);
    for (int64_t i = 0; i < tensor_elements(ids); i++) {
        double id = host_nth(ids, i);
        if (id >= 0 && id < (double)table_length(call)) {
            int64_t place = table_place(call, i, (int64_t)id);
            values[gathers ? i : place] = converted(host_nth(&list, gathers ? place : i), out->dtype);
        } else if (call->params[CHECKED].integer) {
            return fail(error, KILN_BAD_INDEX, "id %" PRId64 " is %.0f, which names nothing", i, id);
        }
    }
    return true;
}

#define INDEXING_OP(specs)                                                                                   \
    .operands = specs##_OPERANDS, .operand_count = OPERAND_COUNT, .params = specs##_PARAMS,                  \
    .param_count = sizeof specs##_PARAMS / sizeof(struct param_spec), .cost = cost, .by_rows = by_rows,      \
    .index_range = index_range, .lower = lower, .reference = reference

/* No two ids of a line are equal while the table is long enough. */
static void arrange(const struct call *call, uint32_t given) {
    const struct tensor *ids = &call->operands[IDS];
    int64_t step = 1, length = ids->shape[axis_of(call)];
    for (int axis = axis_of(call) + 1; axis < ids->rank; axis++)
        step *= ids->shape[axis];
    for (int64_t i = 0; !(given >> IDS & 1) && i < tensor_elements(ids); i++)
        index_set(ids, i, index_jumbled(i / step + i % step + i / step / length, table_length(call)));
}

static const struct specimen SPECIMEN = {.arrange = arrange};

const struct op gather_op = {
    .name = "gather",
    .summary = "out[i, j] = x[i, ids[i, j]], and likewise along any axis",
    .specimen = &SPECIMEN,
    .infer = infer_gather,
    INDEXING_OP(GATHER),
};

const struct op scatter_op = {
    .name = "scatter",
    .summary = "out[i, ids[i, j]] = x[i, j], and likewise along any axis",
    .specimen = &SPECIMEN,
    .infer = infer_scatter,
    INDEXING_OP(SCATTER),
};
