#include <inttypes.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"
#include "kernels/ops/unblock_problem.h"

enum {
    WEIGHT,
    IDS,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [WEIGHT] = {"weight", "[V, D]",
                .summary = "f16, bf16, f32, or a block dtype, which by default gives bf16"},
    [IDS] = {"ids", "[...]", .summary = "i32 or i64, from 0 to V - 1"},
    [OUT] = {"out", "[..., D]", "a row of weight for each id", .is_output = true},
};

static const struct param_spec PARAMS[] = {ELEMENTWISE_OUT_DTYPE_PARAM};

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[OPERAND_COUNT] = {[WEIGHT] = "VD"};
    const struct tensor *weight = &call->operands[WEIGHT], *ids = &call->operands[IDS];
    if (!call_check_axes(call, AXES, error) ||
        !check_dtype_in("weight", weight->dtype, DTYPES_PLAIN | DTYPES_BLOCKED, error) ||
        !check_dtype_in("ids", ids->dtype, DTYPES_INDEX, error))
        return false;
    if (ids->rank == KILN_MAX_RANK || tensor_elements(ids) > TENSOR_MAX_DIM)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "ids is %s, over the limit of %d axes or of %" PRId64 " elements", shape_text(ids).text,
                    KILN_MAX_RANK - 1, TENSOR_MAX_DIM);
    struct tensor *out = &outputs[OUT];
    *out = tensor_like(ids, plain_dtype_for(weight->dtype));
    out->shape[out->rank++] = weight->shape[1];
    return choose_out_dtype(call, OUT, 0, DTYPES_PLAIN, &out->dtype, error);
}

static struct op_cost cost(const struct call *call) {
    const struct tensor *out = &call->operands[OUT];
    double read = (double)dtype_bytes(call->operands[WEIGHT].dtype, tensor_elements(out));
    return (struct op_cost){.bytes = read + stored_bytes(out) + stored_bytes(&call->operands[IDS])};
}

static bool by_rows(const struct call *call, uint32_t operands) {
    (void)call;
    return operands == (1U << IDS | 1U << OUT);
}

static bool index_range(const struct call *call, int operand, struct index_fault *range) {
    if (operand != IDS || call->operands[WEIGHT].shape[1] == 0)
        return false;
    range->operand = INDEX_IDS;
    range->least = 0;
    range->most = call->operands[WEIGHT].shape[0] - 1;
    return true;
}

struct id_range id_range_of(const struct tensor *ids, int64_t count) {
    struct id_range range = {.count = count, .rank = 1, .shape = {(int32_t)tensor_elements(ids), 1, 1, 1}};
    if (ids->rank <= INDEX_MAX_RANK) {
        range.rank = ids->rank;
        for (int axis = 0; axis < ids->rank; axis++)
            range.shape[axis] = (int32_t)ids->shape[axis];
    }
    return range;
}

bool look_up_rows(const struct tensor *weight, const struct tensor *ids, const struct tensor *out,
                  struct planner *planner, struct error *error) {
    struct tensor tensors[WALK_VIEWS] = {
        [WALK_A] = {weight->address, weight->dtype, 1, {weight->shape[1]}, .strides = {weight->strides[1]}},
        [WALK_C] = *ids,
        [WALK_OUT] = *out};
    tensors[WALK_C].shape[tensors[WALK_C].rank++] = 1;
    struct id_range range = id_range_of(ids, weight->shape[0]);
    range.stride = dtype_bytes(weight->dtype, weight->strides[0]);
    if (dtype_in(weight->dtype, DTYPES_BLOCKED)) {
        tensors[WALK_A].is_weights = weight->is_weights;
        return unblock_lower(&tensors[WALK_A], &tensors[WALK_C], &range, out, planner, error);
    }
    struct elementwise_problem problem = {.function = ELEMENT_LOOK_UP,
                                          .on_integers = weight->dtype == out->dtype,
                                          .ids = range,
                                          .walk = walk_of(tensors, 1)};
    return planner->solve(planner, &elementwise_family, &problem, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *weight = &call->operands[WEIGHT], *ids = &call->operands[IDS],
                        *out = &call->operands[OUT];
    return tensor_elements(out) == 0 || look_up_rows(weight, ids, out, planner, error);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *weight = &call->operands[WEIGHT], *ids = &call->operands[IDS],
                        *out = &call->operands[OUT];
    int64_t count = tensor_elements(out), columns = weight->shape[1];
    if (!expected_allocate(&outputs[OUT], count, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        double id = host_nth(ids, i / columns);
        if (id < 0 || id >= (double)weight->shape[0])
            return fail(error, KILN_BAD_INDEX, "id %" PRId64 " is %.0f, which is no row", i / columns, id);
        int64_t offset = (int64_t)id * weight->strides[0] + i % columns * weight->strides[1];
        outputs[OUT].values[i] = round_to_dtype(out->dtype, host_load(weight, offset));
    }
    return true;
}

const struct op embedding_op = {
    .name = "embedding",
    .summary = "looks up rows of a table",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = sizeof PARAMS / sizeof *PARAMS,
    .specimen = &EMBEDDING_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .index_range = index_range,
    .lower = lower,
    .reference = reference,
};
