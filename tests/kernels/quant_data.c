/* What the quantized cases make of their random data. */
#include <math.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "kernels/ops/block_data.h"
#include "kernels/ops/scaled.h"
#include "protocol/narrow.h"
#include "tests/kernels/quant_case.h"

enum {
    IDLE_EXPERT = 1
};

void put_element(const struct tensor *tensor, int64_t index, double value) {
    if (dtype_in(tensor->dtype, DTYPES_BLOCKED))
        block_multiply(host_element(tensor, element_offset(tensor, index)), tensor->dtype, (float)value);
    else
        host_store(tensor, element_offset(tensor, index), value);
}

static double get_element(const struct tensor *tensor, int64_t index) {
    return host_value(tensor, element_offset(tensor, index));
}

static int64_t count_of(const struct tensor *tensor) {
    return tensor_present(tensor) ? tensor_elements(tensor) : 0;
}

static const struct tensor *operand_of(const struct call *call, const char *name) {
    return &call->operands[op_operand_index(call->op, name)];
}

/* An operand's scale and zero follow it. */
static const struct tensor *scale_of(const struct tensor *values) {
    return values + 1;
}

static const struct tensor *zero_of(const struct tensor *values) {
    return values + 2;
}

/* Reads every element first, since a repeating view has each several times. */
static void shrink(const struct tensor *tensor, int exponent) {
    int64_t count = count_of(tensor);
    double *elements = calloc((size_t)count, sizeof *elements);
    if (!elements)
        abort();
    for (int64_t i = 0; i < count; i++)
        elements[i] = get_element(tensor, i);
    for (int64_t i = 0; i < count; i++)
        put_element(tensor, i, ldexp(elements[i], -exponent));
    free(elements);
}

/* Brings an operand's values to about 2^-exponent, so that activations bend and f16 holds the results. */
static void tame(const struct tensor *values, int exponent, enum quant_data data) {
    const struct tensor *zero = zero_of(values), *scale = scale_of(values);
    int bits = dtype_bits(values->dtype);
    for (int64_t i = 0; dtype_in(values->dtype, DTYPES_BLOCKED) && i < count_of(values);
         i += dtype_block_elements(values->dtype))
        put_element(values, i, ldexp(1, -exponent));
    if (dtype_is_integer(values->dtype))
        exponent += bits - 2;
    for (int64_t i = 0;
         data != DATA_WIDE_ZEROS && bits == 4 && dtype_bits(zero->dtype) == 8 && i < count_of(zero); i++)
        put_element(zero, i, narrow_decode(values->dtype, (uint8_t)((int)get_element(zero, i) & 0xf)));
    if (!tensor_present(scale) && dtype_in(values->dtype, DTYPES_PLAIN))
        scale = values;
    if (exponent && count_of(scale) && !dtype_in(scale->dtype, DTYPES_FP8))
        shrink(scale, exponent);
}

static void tame_factors(const struct tensor *a, const struct tensor *b, enum quant_data data) {
    if (a)
        tame(a, 0, data);
    tame(b, ilogb(sqrt((double)size_from_end(b, 1) + 1)), data);
}

/* Puts NaN in the rows from `first` up to `end`, counted over all matrices, from a column on. */
static void poison(const struct tensor *tensor, int64_t first, int64_t end, int64_t first_column) {
    int64_t columns = size_from_end(tensor, 1);
    for (int64_t row = first; count_of(tensor) && row < end; row++)
        for (int64_t column = first_column; column < columns; column++)
            put_element(tensor, row * columns + column, NAN);
}

static void poison_matrix(const struct tensor *values, int64_t group) {
    const struct tensor *scale = scale_of(values);
    poison(values, group * values->shape[1], (group + 1) * values->shape[1], 0);
    if (scale->shape[0] > 1)
        poison(scale, group * scale->shape[1], (group + 1) * scale->shape[1], 0);
}

static void poison_padding(const struct call *call, int64_t group, int64_t first, int64_t end) {
    const struct tensor *a = operand_of(call, "a"), *b = operand_of(call, "b"),
                        *sizes = operand_of(call, "sizes");
    int64_t n = (int64_t)get_element(sizes, 2 * group), k = (int64_t)get_element(sizes, 2 * group + 1);
    int64_t rows = b->shape[1], blocks = scale_of(b)->shape[2];
    poison(a, first, end, k);
    poison(b, group * rows, (group + 1) * rows, k);
    poison(b, group * rows + n, (group + 1) * rows, 0);
    if (blocks > 1 && scale_of(b)->shape[0] > 1 && k <= b->shape[2] / 2 - b->shape[2] / blocks)
        poison(scale_of(b), group * scale_of(b)->shape[1], (group + 1) * scale_of(b)->shape[1], blocks - 1);
}

static void edit_groups(const struct sample *sample, const struct call *call) {
    const struct tensor *offsets = operand_of(call, "offsets"), *b = operand_of(call, "b");
    int64_t groups = b->shape[0];
    quant_probe_set_indices((int)sample->seed, call);
    for (int64_t group = 1; sample->detail == DATA_SKEWED && group < groups; group++)
        put_element(offsets, group, group > groups / 2 ? get_element(offsets, groups) : 0);
    for (int64_t group = 0; group < groups; group++) {
        int64_t first = (int64_t)get_element(offsets, group), end = (int64_t)get_element(offsets, group + 1);
        if (first == end)
            poison_matrix(b, group);
        else if (tensor_present(operand_of(call, "sizes")))
            poison_padding(call, group, first, end);
    }
}

static void edit_ids(const struct sample *sample, const struct call *call) {
    const struct tensor *ids = operand_of(call, "ids"), *b = operand_of(call, "b");
    const double experts = (double)b->shape[0], far = ids->dtype == KILN_I64 ? 0x1p32 : INT32_MIN;
    quant_probe_set_indices((int)sample->seed, call);
    for (int64_t i = 0; i < count_of(ids); i++) {
        if (sample->detail == DATA_SKEWED)
            put_element(ids, i, experts - 1);
        if (sample->detail == DATA_BAD_IDS && i % 3 == 1)
            put_element(ids, i, i % 9 == 1 ? experts : i % 9 == 4 ? -1 : far);
    }
    if (b->shape[0] > IDLE_EXPERT + 1 && b->strides[0])
        poison_matrix(b, IDLE_EXPERT);
}

static double wild_logit(int64_t token, bool marked, double logit) {
    switch (token % 7) {
    case 1:
        return marked ? NAN : logit;
    case 2:
        return marked ? INFINITY : logit;
    case 3:
        return -INFINITY;
    case 4:
        return marked ? logit : -INFINITY;
    case 5:
        return logit * 1e4;
    default:
        return logit;
    }
}

static void edit_routing(const struct sample *sample, const struct call *call) {
    static const double TIES[] = {-1, -0.0, 0, -0.0, 0, -1, -1, 0.5};
    const struct tensor *logits = operand_of(call, "router_logits");
    int64_t experts = logits->shape[1];
    int64_t top_k = call->params[0].integer;
    bool has_idle = sample->detail != DATA_WILD_LOGITS && experts > top_k && experts > IDLE_EXPERT;
    uint64_t random_state = sample->seed;
    for (int64_t i = 0; i < count_of(logits); i++) {
        int64_t token = i / experts, expert = i % experts;
        double logit = 4 * get_element(logits, i);
        if (sample->detail == DATA_SKEWED)
            logit = logit / 16 + (double)expert;
        if (sample->detail == DATA_TIED_LOGITS)
            logit = TIES[random_between(&random_state, 0, token % 2 ? 6 : 7)];
        if (sample->detail == DATA_WILD_LOGITS)
            logit = wild_logit(token, expert == token * 5 % experts, logit);
        put_element(logits, i, has_idle && expert == IDLE_EXPERT ? -5 : logit);
    }
    if (has_idle) {
        poison_matrix(operand_of(call, "w_gate_up"), IDLE_EXPERT);
        poison_matrix(operand_of(call, "w_down"), IDLE_EXPERT);
    }
}

static void put_codes(const struct tensor *codes, const struct tensor *ones) {
    for (int64_t i = 0; i < count_of(codes); i++) {
        int64_t code = i / size_from_end(codes, 1), offset = element_offset(codes, i);
        if (dtype_bits(codes->dtype) == 4)
            packed_set(host_element(codes, 0), offset, code & 0xf);
        else
            *(uint8_t *)host_element(codes, offset) = (uint8_t)code;
    }
    for (int64_t i = 0; ones && i < count_of(ones); i++)
        put_element(ones, i, 1);
}

static double edge_value(int64_t row, bool marked, double value, kiln_dtype dtype) {
    switch (row % 9) {
    case 0:
        return marked ? -0.0 : 0;
    case 1:
        return marked ? NAN : value;
    case 2:
        return marked ? -INFINITY : value;
    case 3:
        return fabs(value);
    case 4:
        return -fabs(value);
    case 5:
        return value * dtype_most(dtype);
    case 6:
        return ldexp(value, dtype_least_exponent(dtype) - 2);
    case 7:
        return ldexp(value, dtype_least_exponent(dtype) + 12);
    default:
        return value * 1000;
    }
}

/* Every eighth value is the largest code, which makes the scale 1. */
static double halfway_value(int64_t index, kiln_dtype codes, kiln_dtype plain) {
    int mask = (1 << dtype_bits(codes)) - 1, code = (int)(index / 8);
    double low = narrow_decode(codes, (uint8_t)(code & mask)),
           high = narrow_decode(codes, (uint8_t)((code + 1) & mask));
    double tie = (low + high) / 2, step = 2 * rounding_error(plain, fabs(tie));
    const double VALUES[] = {dtype_most(codes), tie, tie + step, tie - step, low, -tie, tie / 2, low + step};
    return fabs(VALUES[index % 8]) <= dtype_most(codes) ? VALUES[index % 8] : 0;
}

static void edit_plain(const struct sample *sample, const struct tensor *x, kiln_dtype codes) {
    int64_t columns = size_from_end(x, 1);
    uint64_t random_state = sample->seed;
    for (int64_t i = 0; i < count_of(x); i++) {
        int64_t row = i / columns;
        /* Sizes differ widely, so that blocks get different scales and some codes are subnormal. */
        double value = ldexp(get_element(x, i), (int)(random_between(&random_state, -9, 0) + i / 29 % 5));
        if (sample->detail == DATA_EDGE_BLOCKS)
            value = edge_value(row, i % columns == row * 7 % columns, get_element(x, i), x->dtype);
        put_element(x, i, sample->detail == DATA_HALFWAY ? halfway_value(i, codes, x->dtype) : value);
    }
}

static void put_nans(const struct sample *sample, const struct call *call) {
    uint64_t random_state = sample->seed;
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct tensor *tensor = &call->operands[i];
        /* One in a scale that many rows share would leave little to check. */
        if (count_of(tensor) > 8 && !call->op->operands[i].is_output && !dtype_is_integer(tensor->dtype) &&
            i != op_operand_index(call->op, "router_logits"))
            put_element(tensor, random_between(&random_state, 0, count_of(tensor) - 1), NAN);
    }
}

void quant_edit(struct sample *sample) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    enum quant_data data = (enum quant_data)sample->detail;
    if (call.op == &quantize_op) {
        edit_plain(sample, operand_of(&call, "x"), operand_of(&call, "q")->dtype);
    } else if (call.op == &dequantize_op) {
        if (data == DATA_CODES_IN_B)
            put_codes(operand_of(&call, "q"), NULL);
    } else if (call.op == &moe_op) {
        tame_factors(operand_of(&call, "x"), operand_of(&call, "w_gate_up"), data);
        tame_factors(NULL, operand_of(&call, "w_down"), data);
        edit_routing(sample, &call);
    } else {
        const struct tensor *a = operand_of(&call, "a"), *b = operand_of(&call, "b");
        tame_factors(call.op == &expert_gemm_op ? NULL : a, b, data);
        if (data == DATA_CODES_IN_A || data == DATA_CODES_IN_B)
            put_codes(data == DATA_CODES_IN_A ? a : b, data == DATA_CODES_IN_A ? b : a);
        if (call.op == &grouped_gemm_op)
            edit_groups(sample, &call);
        if (call.op == &expert_gemm_op)
            edit_ids(sample, &call);
    }
    if (data == DATA_NAN)
        put_nans(sample, &call);
}
