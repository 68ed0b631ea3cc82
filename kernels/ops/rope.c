#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/estimate.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/rope_problem.h"
#include "kernels/ops/specimen.h"

static const struct operand_spec OPERANDS[ROPE_OPERAND_COUNT] = {
    [ROPE_X] = {"x", "[..., H, D]", .summary = "f16, bf16 or f32"},
    [ROPE_POSITIONS] = {"positions", "[...]", .summary = "i32 or i64; they broadcast to the axes before H"},
    [ROPE_FREQUENCIES] = {"frequencies", "[rotary_size / 2]",
                          "f32, in radians a position; they replace theta's", .optional = true},
    [ROPE_OUT] = {"out", "[..., H, D]", "the result", .is_output = true, .may_alias = "x"},
};

enum {
    THETA,
    ROTARY_SIZE,
    INTERLEAVED,
    SCALE,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [THETA] = {"theta", "pair i has the frequency theta^(-2i / rotary_size)", PARAM_REAL, "10000",
               .least = 1e-9, .most = 1e30},
    [ROTARY_SIZE] = {"rotary_size", "how many columns turn, by default D; later ones are copied", PARAM_INT,
                     .max = ROPE_MAX_SIZE},
    [INTERLEAVED] = {"interleaved", "pairs are neighbouring columns, not rotary_size / 2 apart", PARAM_INT,
                     "0", .max = 1},
    [SCALE] = {"scale", "multiplies the columns that turn", PARAM_REAL, "1", .least = -FLT_MAX,
               .most = FLT_MAX},
    [OUT_DTYPE] = ELEMENTWISE_OUT_DTYPE_PARAM,
};

static int64_t rotary_size(const struct call *call) {
    return call->params[ROTARY_SIZE].given ? call->params[ROTARY_SIZE].integer
                                           : size_from_end(&call->operands[ROPE_X], 1);
}

/* The shape of x without its heads and columns. */
static struct tensor tokens_of(const struct call *call) {
    struct tensor tokens = call->operands[ROPE_X];
    tokens.rank -= 2;
    return tokens;
}

static bool check_shapes(const struct call *call, struct error *error) {
    const struct tensor *x = &call->operands[ROPE_X], *positions = &call->operands[ROPE_POSITIONS],
                        *frequencies = &call->operands[ROPE_FREQUENCIES];
    if (x->rank < 2)
        return fail(error, KILN_BAD_SHAPE, "x is %s but must be [..., H, D]", shape_text(x).text);
    struct tensor tokens = tokens_of(call);
    if (!tensor_broadcasts_to(positions, &tokens))
        return fail(error, KILN_BAD_SHAPE, "x is %s but positions is %s, which does not broadcast to %s",
                    shape_text(x).text, shape_text(positions).text, shape_text(&tokens).text);
    int64_t size = rotary_size(call);
    if (size % 2 || size > size_from_end(x, 1))
        return fail(error, KILN_BAD_SHAPE,
                    "x is %s and rotary_size is %" PRId64 ", but it must be even and at most D",
                    shape_text(x).text, size);
    if (size > ROPE_MAX_SIZE)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "x is %s: %" PRId64 " columns to turn are over the limit of %d", shape_text(x).text, size,
                    ROPE_MAX_SIZE);
    if (tensor_present(frequencies) && (frequencies->rank != 1 || frequencies->shape[0] != size / 2))
        return fail(error, KILN_BAD_SHAPE,
                    "frequencies is %s but must be [%" PRId64 "], as rotary_size is %" PRId64,
                    shape_text(frequencies).text, size / 2, size);
    return true;
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    const struct tensor *x = &call->operands[ROPE_X];
    outputs[ROPE_OUT] = tensor_like(x, x->dtype);
    return check_dtype_in("x", x->dtype, DTYPES_PLAIN, error) &&
           check_dtype_in("positions", call->operands[ROPE_POSITIONS].dtype, DTYPES_INDEX, error) &&
           check_dtype_in("frequencies", call->operands[ROPE_FREQUENCIES].dtype, DTYPE_BIT(KILN_F32),
                          error) &&
           check_shapes(call, error) &&
           choose_out_dtype(call, ROPE_OUT, OUT_DTYPE, DTYPES_PLAIN, &outputs[ROPE_OUT].dtype, error);
}

static struct op_cost cost(const struct call *call) {
    struct op_cost total = elementwise_cost(call);
    total.flops *= 3;
    return total;
}

static bool by_rows(const struct call *call, uint32_t operands) {
    struct tensor tokens = tokens_of(call);
    return tokens.rank > 0 && operands >> ROPE_X & 1 && !(operands >> ROPE_FREQUENCIES & 1) &&
           broadcasts_by_rows(&call->operands[ROPE_POSITIONS], operands >> ROPE_POSITIONS & 1, &tokens);
}

static struct tensor columns_of(struct tensor tensor, int64_t first, int64_t end) {
    tensor.address += (uint64_t)(first * tensor.strides[tensor.rank - 1] * dtype_size(tensor.dtype));
    tensor.shape[tensor.rank - 1] = end - first;
    return tensor;
}

/* With an axis of one element for the heads, and one for the columns. */
static struct tensor positions_of(const struct call *call) {
    struct tensor positions = call->operands[ROPE_POSITIONS];
    positions.shape[positions.rank++] = 1;
    positions.shape[positions.rank++] = 1;
    return positions;
}

struct rope_problem rope_problem_of(const struct call *call) {
    const struct tensor *frequencies = &call->operands[ROPE_FREQUENCIES];
    struct tensor tokens = tokens_of(call);
    int64_t size = rotary_size(call);
    struct rope_problem problem = {
        .tokens = tensor_elements(&tokens),
        .pairs = (int32_t)(size / 2),
        .interleaved = (int32_t)call->params[INTERLEAVED].integer,
        .scale = (float)call->params[SCALE].real,
        .frequencies = tensor_present(frequencies) ? frequencies->address : 0,
        .frequency_stride = frequencies->strides[0] * (int64_t)sizeof(float),
        .ratio = size ? pow(call->params[THETA].real, -2 / (double)size) : 1,
    };
    const struct tensor tensors[WALK_VIEWS] = {[WALK_A] = columns_of(call->operands[ROPE_X], 0, size),
                                               [WALK_B] = positions_of(call),
                                               [WALK_OUT] = columns_of(call->operands[ROPE_OUT], 0, size)};
    if (tensor_elements(&tensors[WALK_OUT]))
        problem.walk = walk_of(tensors, ROPE_TOKEN_AXIS);
    return problem;
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *x = &call->operands[ROPE_X];
    struct rope_problem problem = rope_problem_of(call);
    int64_t size = rotary_size(call), columns = size_from_end(x, 1);
    const struct formula rest = {
        .function = ELEMENT_COPY,
        .tensors = {[WALK_A] = columns_of(*x, size, columns),
                    [WALK_OUT] = columns_of(call->operands[ROPE_OUT], size, columns)}};
    return (problem.walk.elements == 0 || planner->solve(planner, &rope_family, &problem, error)) &&
           formula_lower(&rest, planner, error);
}

static float frequency_of(const struct call *call, int64_t pair) {
    const struct tensor *frequencies = &call->operands[ROPE_FREQUENCIES];
    return tensor_present(frequencies)
               ? host_load(frequencies, pair * frequencies->strides[0])
               : (float)pow(call->params[THETA].real, -2 * (double)pair / (double)rotary_size(call));
}

/* Element `index` in row-major order, which is in `column`. */
static struct estimate turned(const struct call *call, float position, int64_t index, int64_t column) {
    static const double TURN_ERROR = 4e-7; /* the sine's, and three roundings */
    const struct tensor *x = &call->operands[ROPE_X];
    int64_t pairs = rotary_size(call) / 2, gap = call->params[INTERLEAVED].integer ? 1 : pairs;
    bool is_second = column / gap % 2;
    double own = host_nth(x, index), other = host_nth(x, is_second ? index - gap : index + gap);
    double angle = position * frequency_of(call, gap == 1 ? column / 2 : column % pairs);
    double scale = (float)call->params[SCALE].real;
    double value = scale * (own * cos(angle) + (is_second ? other : -other) * sin(angle));
    return (struct estimate){value,
                             isfinite(value) ? TURN_ERROR * fabs(scale) * (fabs(own) + fabs(other)) : 0};
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *x = &call->operands[ROPE_X];
    struct tensor given = positions_of(call), positions = tensor_spread(&given, x);
    kiln_dtype dtype = call->operands[ROPE_OUT].dtype;
    int64_t count = tensor_elements(x);
    if (!expected_allocate(&outputs[ROPE_OUT], count, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        int64_t column = i % size_from_end(x, 1);
        struct estimate result = {round_to_dtype(dtype, host_load(x, element_offset(x, i))), 0};
        if (column < rotary_size(call))
            result = estimate_rounded(
                turned(call, host_load(&positions, element_offset(&positions, i)), i, column), dtype);
        outputs[ROPE_OUT].values[i] = result.value;
        outputs[ROPE_OUT].bounds[i] = result.bound;
    }
    return true;
}

const struct op rope_op = {
    .name = "rope",
    .summary = "rotary position embedding: turns pairs of columns by position * frequency",
    .operands = OPERANDS,
    .operand_count = ROPE_OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .main_family = &rope_family,
    .specimen = &ROPE_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = reference,
};
