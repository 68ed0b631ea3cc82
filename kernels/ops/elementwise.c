#include "kernels/ops/elementwise.h"

#include <inttypes.h>

#include "kernels/core/overlap.h"

static int out_index(const struct call *call) {
    return call->op->operand_count - 1;
}

static bool check_broadcast(const struct call *call, int first, int second, struct error *error) {
    const struct tensor *one = &call->operands[first], *other = &call->operands[second];
    for (int back = 1; back <= KILN_MAX_RANK; back++) {
        int64_t size = size_from_end(one, back), other_size = size_from_end(other, back);
        if (size != other_size && size != 1 && other_size != 1)
            return fail(error, KILN_BAD_SHAPE,
                        "%s is %s but %s is %s: sizes %" PRId64 " and %" PRId64 " do not broadcast",
                        call->op->operands[first].name, shape_text(one).text, call->op->operands[second].name,
                        shape_text(other).text, size, other_size);
    }
    return true;
}

static void widen_shape(struct tensor *out, const struct tensor *input) {
    struct tensor wide = {.dtype = out->dtype, .rank = out->rank > input->rank ? out->rank : input->rank};
    for (int back = 1; back <= wide.rank; back++) {
        int64_t size = size_from_end(input, back);
        wide.shape[wide.rank - back] = size == 1 ? size_from_end(out, back) : size;
    }
    *out = wide;
}

bool elementwise_infer(const struct call *call, int first_value, unsigned dtypes, struct tensor *outputs,
                       struct error *error) {
    struct tensor *out = &outputs[out_index(call)];
    out->dtype = call->operands[first_value].dtype;
    for (int i = 0; i < out_index(call); i++) {
        const struct tensor *input = &call->operands[i];
        if (i >= first_value && !check_dtype_in(call->op->operands[i].name, input->dtype, dtypes, error))
            return false;
        for (int earlier = 0; earlier < i; earlier++)
            if (!check_broadcast(call, earlier, i, error))
                return false;
        widen_shape(out, input);
    }
    return choose_out_dtype(call, out_index(call), call->op->param_count - 1, dtypes, &out->dtype, error);
}

struct op_cost elementwise_cost(const struct call *call) {
    struct op_cost cost = {.flops = (double)tensor_elements(&call->operands[out_index(call)])};
    for (int i = 0; i <= out_index(call); i++)
        cost.bytes += stored_bytes(&call->operands[i]);
    return cost;
}

bool elementwise_by_rows(const struct call *call, uint32_t operands) {
    const struct tensor *out = &call->operands[out_index(call)];
    for (int i = 0; i < out_index(call); i++)
        if (!broadcasts_by_rows(&call->operands[i], operands >> i & 1, out))
            return false;
    return true;
}

struct formula formula_of(const struct call *call) {
    const struct elementwise_op *detail = call->op->detail;
    struct formula formula = {.function = detail->function, .act = detail->act};
    for (int i = 0; i < out_index(call); i++)
        formula.tensors[i] = call->operands[i];
    formula.tensors[WALK_OUT] = call->operands[out_index(call)];
    if (detail->complete)
        detail->complete(call, &formula);
    return formula;
}

static void choose_copy(kiln_dtype from, kiln_dtype to, struct elementwise_problem *problem) {
    bool from_floats = dtype_in(from, DTYPES_PLAIN), to_floats = dtype_in(to, DTYPES_PLAIN);
    problem->on_integers = from == to || !from_floats || !to_floats;
    if (from_floats != to_floats)
        problem->function = to_floats ? ELEMENT_TO_FLOAT : ELEMENT_TO_INTEGER;
}

/* Models square and cube all the time, and a general power costs fifty products. */
static struct formula without_small_powers(struct formula formula) {
    if (formula.function != ELEMENT_POW || tensor_present(&formula.tensors[WALK_B]))
        return formula;
    if (formula.constants[WALK_B] == 2) {
        formula.function = ELEMENT_MUL;
        formula.tensors[WALK_B] = formula.tensors[WALK_A];
    } else if (formula.constants[WALK_B] == 3) {
        formula.function = ELEMENT_CUBE;
    }
    return formula;
}

/* One word of each element, or all of them if there is room for another axis. */
static struct tensor words_of(struct tensor view, int part) {
    int words = dtype_size(view.dtype) / (int)sizeof(int64_t);
    for (int axis = 0; axis < view.rank; axis++)
        view.strides[axis] *= words;
    if (view.rank < KILN_MAX_RANK) {
        view.shape[view.rank] = words;
        view.strides[view.rank++] = 1;
    }
    view.address += (uint64_t)part * sizeof(int64_t);
    view.dtype = KILN_I64;
    return view;
}

/* The kernels know neither f64 nor complex dtypes. */
static bool copy_as_words(const struct tensor *from, const struct tensor *to, struct planner *planner,
                          struct error *error) {
    for (int part = 0; part < (to->rank == KILN_MAX_RANK && to->dtype == KILN_C128 ? 2 : 1); part++) {
        const struct tensor views[WALK_VIEWS] = {
            [WALK_A] = words_of(tensor_spread(from, to), part), [WALK_OUT] = words_of(*to, part)};
        struct elementwise_problem problem = {
            .function = ELEMENT_COPY, .on_integers = true, .walk = walk_of(views, 0)};
        if (!planner->solve(planner, &elementwise_family, &problem, error))
            return false;
    }
    return true;
}

bool formula_lower(const struct formula *formula, struct planner *planner, struct error *error) {
    const struct tensor *a = &formula->tensors[WALK_A], *out = &formula->tensors[WALK_OUT];
    bool is_copy = formula->function == ELEMENT_COPY && tensor_present(a);
    if (tensor_elements(out) == 0 || (is_copy && same_view(a, out)))
        return true;
    if (is_copy && dtype_in(out->dtype, DTYPES_BLAS))
        return copy_as_words(a, out, planner, error);
    struct formula cheap = without_small_powers(*formula);
    struct elementwise_problem problem = {.function = (int32_t)cheap.function,
                                          .act = (int32_t)cheap.act,
                                          .on_integers = dtype_is_integer(out->dtype),
                                          .walk = walk_of(cheap.tensors, 0)};
    for (int i = 0; i < WALK_OUT; i++) {
        problem.reals[i] = (float)cheap.constants[i];
        problem.integers[i] = problem.on_integers ? (int64_t)cheap.constants[i] : 0;
    }
    if (is_copy)
        choose_copy(a->dtype, out->dtype, &problem);
    return planner->solve(planner, &elementwise_family, &problem, error);
}

bool elementwise_lower(const struct call *call, struct planner *planner, struct error *error) {
    struct formula formula = formula_of(call);
    return formula_lower(&formula, planner, error);
}
