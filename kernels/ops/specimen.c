/* The defaults of specimens: which operands are weights, what they hold, and slices by rows. */
#include "kernels/ops/specimen.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/index_fault.h"
#include "kernels/core/name_list.h"

enum {
    SLICE_ELEMENTS = 2048,
    SMALL_INTEGER = 1000,
};

static const double LARGEST_CODE_DEVIATION = 32; /* of e5m2, whose scales would otherwise underflow */

static const struct specimen *specimen_of(const struct op *op) {
    static const struct specimen PLAIN;
    return op->specimen ? op->specimen : &PLAIN;
}

const struct tensor *operand_named(const struct call *call, const char *name) {
    static const struct tensor ABSENT;
    int index = op_operand_index(call->op, name);
    return index < 0 ? &ABSENT : &call->operands[index];
}

/* The operand whose scale or zero this is, or -1. A bare "scale" is that of "q". */
static int owner_of(const struct op *op, int operand, const char *suffix) {
    const char *name = op->operands[operand].name, *last = strrchr(name, '_');
    if (strcmp(last ? last + 1 : name, suffix) != 0)
        return -1;
    char owner[CALL_NAME_SIZE] = "q";
    if (last)
        snprintf(owner, sizeof owner, "%.*s", (int)(last - name), name);
    return op_operand_index(op, owner);
}

struct scaled scaled_named(const struct call *call, const char *name) {
    const struct op *op = call->op;
    struct scaled scaled = unscaled(name, operand_named(call, name));
    int operand = op_operand_index(op, name);
    for (int i = 0; operand >= 0 && i < op->operand_count; i++) {
        if (owner_of(op, i, "scale") == operand)
            scaled.scale = &call->operands[i];
        if (owner_of(op, i, "zero") == operand)
            scaled.zero = &call->operands[i];
    }
    char block[CALL_NAME_SIZE];
    snprintf(block, sizeof block, "%s_block", name);
    for (int i = 0; i < op->param_count; i++) {
        const struct param_spec *spec = &op->params[i];
        if (spec->type == PARAM_PAIR && (!strcmp(spec->name, block) || !strcmp(spec->name, "block"))) {
            scaled.block_rows = call->params[i].pair[0];
            scaled.block_columns = call->params[i].pair[1];
        }
    }
    return scaled;
}

uint32_t specimen_weights(const struct op *op) {
    uint32_t weights = 0;
    for (int i = 0; specimen_of(op)->weights && i < op->operand_count; i++) {
        int owner = (int)larger(owner_of(op, i, "scale"), owner_of(op, i, "zero"));
        if (!op->operands[i].is_output &&
            words_include(specimen_of(op)->weights, op->operands[owner < 0 ? i : owner].name))
            weights |= 1U << i;
    }
    return weights;
}

/* Sizes are powers of two, so that many operands have the same spread. */
static double power_of_two_below(double value) {
    return ldexp(1, ilogb(value));
}

static double unit_deviation(const struct tensor *tensor) {
    return power_of_two_below(0.9 / sqrt((double)larger(size_from_end(tensor, 1), 1)));
}

/* Of the values that an operand stands for: a matrix of weights keeps its products near 1. */
static double value_deviation(const struct call *call, int operand) {
    const struct tensor *tensor = &call->operands[operand];
    return specimen_weights(call->op) >> operand & 1 && tensor->rank > 1 ? unit_deviation(tensor) : 1;
}

static struct spread code_spread(kiln_dtype dtype) {
    if (dtype_is_integer(dtype))
        return (struct spread){.low = dtype_least(dtype), .high = dtype_most(dtype)};
    return (struct spread){.deviation = fmin(dtype_most(dtype) / 3, LARGEST_CODE_DEVIATION)};
}

static struct spread scale_spread(const struct call *call, int scale, int owner) {
    kiln_dtype codes = call->operands[owner].dtype, dtype = call->operands[scale].dtype;
    double size = 1;
    if (dtype_in(codes, DTYPES_QUANTIZED)) {
        struct spread of_codes = code_spread(codes);
        size = value_deviation(call, owner) / (of_codes.deviation + (of_codes.high - of_codes.low) / 4);
    }
    size = fmax(power_of_two_below(size), ldexp(2, dtype_least_exponent(dtype)));
    return (struct spread){.low = size / 2, .high = 2 * size};
}

/* Whole, as in real checkpoints: kernels subtract such a zero faster. */
static struct spread zero_spread(kiln_dtype codes, kiln_dtype dtype) {
    double middle =
        dtype_in(codes, DTYPES_QUANTIZED) ? ceil((dtype_least(codes) + dtype_most(codes)) / 2) : 0;
    middle = fmin(fmax(middle, dtype_least(dtype) + 1), dtype_most(dtype) - 1);
    return (struct spread){.low = middle - 1, .high = middle + 1, .is_whole = true};
}

static struct spread default_spread(const struct call *call, int operand) {
    const struct op *op = call->op;
    kiln_dtype dtype = call->operands[operand].dtype;
    int scaled = owner_of(op, operand, "scale"), shifted = owner_of(op, operand, "zero");
    struct index_fault range;
    if (scaled >= 0)
        return scale_spread(call, operand, scaled);
    if (shifted >= 0)
        return zero_spread(call->operands[shifted].dtype, dtype);
    if (op->index_range && op->index_range(call, operand, &range))
        return (struct spread){.low = (double)range.least, .high = (double)range.most};
    if (dtype_in(dtype, DTYPES_INDEX))
        return (struct spread){.low = -SMALL_INTEGER, .high = SMALL_INTEGER};
    if (dtype == KILN_E8M0)
        return (struct spread){.low = 0.125, .high = 2};
    bool has_scale = tensor_present(scaled_named(call, op->operands[operand].name).scale);
    if (dtype_in(dtype, DTYPES_QUANTIZED) && (has_scale || !dtype_in(dtype, DTYPES_FP8)))
        return code_spread(dtype);
    return (struct spread){.deviation = value_deviation(call, operand)};
}

struct spread specimen_spread(const struct call *call, int operand) {
    const struct named_spread *each = specimen_of(call->op)->spreads;
    for (; each && each->operand; each++)
        if (strcmp(each->operand, call->op->operands[operand].name) == 0)
            return each->is_unit ? (struct spread){.deviation = unit_deviation(&call->operands[operand])}
                                 : each->spread;
    return default_spread(call, operand);
}

struct op_cost specimen_cost(const struct call *call) {
    const struct specimen *specimen = specimen_of(call->op);
    return (specimen->cost ? specimen->cost : call->op->cost)(call);
}

static void slice_by_rows(struct call *call, struct slicer *slicer) {
    const struct op *op = call->op;
    int64_t rows = 0, row_elements = 1;
    for (int i = op->operand_count - 1; i >= 0; i--)
        if (op->operands[i].is_output && call->operands[i].rank > 0)
            rows = call->operands[i].shape[0];
    uint32_t marked = 0, weights = specimen_weights(op);
    for (int i = 0; rows && i < op->operand_count; i++) {
        const struct tensor *operand = &call->operands[i];
        if (operand->rank > 0 && operand->shape[0] == rows && !(weights >> i & 1)) {
            marked |= 1U << i;
            row_elements = larger(row_elements, tensor_elements(operand) / rows);
        }
    }
    if (!marked || !op->by_rows || !op->by_rows(call, marked))
        return;
    struct window window = slicer_pick(slicer, rows, divide_up(SLICE_ELEMENTS, row_elements), 1);
    for (int i = 0; i < op->operand_count; i++)
        if (marked >> i & 1)
            slice_axis(call, &call->operands[i], call->operands[i].rank, window);
}

void specimen_slice(struct call *call, struct slicer *slicer) {
    const struct specimen *specimen = specimen_of(call->op);
    (specimen->slice ? specimen->slice : slice_by_rows)(call, slicer);
}
