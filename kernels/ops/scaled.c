#include "kernels/ops/scaled.h"

#include <inttypes.h>
#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/reference.h"

bool check_dtype_in(const char *name, kiln_dtype dtype, unsigned set, struct error *error) {
    if (dtype == KILN_DTYPE_NONE || dtype_in(dtype, set))
        return true;
    char list[200] = "";
    size_t used = 0;
    for (unsigned left = set; left; left &= left - 1) {
        const char *separator = left == set ? "" : left & (left - 1) ? ", " : " or ";
        used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", separator,
                                 dtype_name((kiln_dtype)__builtin_ctz(left)));
    }
    return fail(error, KILN_BAD_DTYPE, "%s is %s but must be %s", name, dtype_name(dtype), list);
}

struct scaled scaled_of(const struct call *call, int operand, const char *prefix, int block_param) {
    const struct tensor *values = &call->operands[operand];
    const int64_t *block = call->params[block_param].pair;
    return (struct scaled){
        call->op->operands[operand].name, prefix, values, values + 1, values + 2, block[0], block[1]};
}

struct scaled unscaled(const char *name, const struct tensor *values) {
    static const struct tensor ABSENT;
    return (struct scaled){.name = name, .prefix = "", .values = values, .scale = &ABSENT, .zero = &ABSENT};
}

bool choose_out_dtype(const struct call *call, int out, int param, unsigned allowed, kiln_dtype *dtype,
                      struct error *error) {
    kiln_dtype given = call->operands[out].dtype, asked = (kiln_dtype)call->params[param].integer;
    if (given && asked && given != asked)
        return fail(error, KILN_BAD_DTYPE, "out is %s but out_dtype is %s", dtype_name(given),
                    dtype_name(asked));
    if (given || asked)
        *dtype = asked ? asked : given;
    return check_dtype_in(asked ? "out_dtype" : "out", *dtype, allowed, error);
}

double stored_bytes(const struct tensor *tensor) {
    return tensor_present(tensor) ? (double)tensor_elements(tensor) * dtype_block_bytes(tensor->dtype) /
                                        dtype_block_elements(tensor->dtype)
                                  : 0;
}

double scaled_bytes(const struct scaled *operand) {
    return stored_bytes(operand->values) + stored_bytes(operand->scale) + stored_bytes(operand->zero);
}

int64_t size_from_end(const struct tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->shape[tensor->rank - back] : 1;
}

static int64_t block_along(const struct scaled *operand, int back) {
    int64_t given = back == 1 ? operand->block_columns : operand->block_rows;
    int64_t size = size_from_end(operand->values, back);
    return larger(1, given ? smaller(given, size) : size);
}

int64_t scaled_block_rows(const struct scaled *operand) {
    return block_along(operand, 2);
}

int64_t scaled_block_columns(const struct scaled *operand) {
    return block_along(operand, 1);
}

struct tensor scaled_scale_shape(const struct scaled *operand) {
    struct tensor shape = {.rank = operand->values->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int back = shape.rank - axis;
        int64_t size = operand->values->shape[axis];
        int64_t block = back == 1 ? operand->block_columns : back == 2 ? operand->block_rows : 1;
        shape.shape[axis] = block ? divide_up(size, block) : 1;
    }
    return shape;
}

static bool companion_by_rows(const struct call *call, uint32_t operands, const struct scaled *operand,
                              const struct tensor *companion) {
    if (!tensor_present(companion))
        return true;
    return operand->values->rank == 2 &&
           operand->block_rows == (call_marks(call, operands, companion) ? 1 : 0);
}

bool scaled_by_rows(const struct call *call, uint32_t operands, const struct scaled *operand) {
    return call_marks(call, operands, operand->values) &&
           companion_by_rows(call, operands, operand, operand->scale) &&
           companion_by_rows(call, operands, operand, operand->zero);
}

static bool has_scale_shape(const struct tensor *scale, const struct tensor *full) {
    if (tensor_elements(scale) == 1 && size_from_end(full, 1) == 1 && size_from_end(full, 2) == 1)
        return true;
    return scale->rank == full->rank && tensor_broadcasts_to(scale, full) &&
           size_from_end(scale, 1) == size_from_end(full, 1) &&
           size_from_end(scale, 2) == size_from_end(full, 2);
}

static bool check_companion(const struct scaled *operand, const char *suffix, const struct tensor *tensor,
                            unsigned dtypes, struct error *error) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", operand->prefix, suffix);
    struct tensor full = scaled_scale_shape(operand);
    bool both_empty = tensor_elements(tensor) == 0 && tensor_elements(operand->values) == 0;
    if (tensor_present(tensor) && !both_empty && !has_scale_shape(tensor, &full))
        return fail(error, KILN_BAD_SHAPE,
                    "%s is %s but must be %s, since %s is %s and %sblock is %" PRId64 ",%" PRId64, name,
                    shape_text(tensor).text, shape_text(&full).text, operand->name,
                    shape_text(operand->values).text, operand->prefix, operand->block_rows,
                    operand->block_columns);
    return check_dtype_in(name, tensor->dtype, dtypes, error);
}

bool scaled_check(const struct scaled *operand, unsigned scale_dtypes, unsigned zero_dtypes,
                  struct error *error) {
    if (is_scaled(operand) && dtype_in(operand->values->dtype, DTYPES_BLOCKED))
        return fail(error, KILN_BAD_OPERAND, "%s is %s, whose blocks hold their scales, so it takes no %s%s",
                    operand->name, dtype_name(operand->values->dtype), operand->prefix,
                    tensor_present(operand->scale) ? "scale" : "zero");
    return check_companion(operand, "scale", operand->scale, scale_dtypes, error) &&
           check_companion(operand, "zero", operand->zero, zero_dtypes, error);
}

int64_t scaled_block_offset(const struct scaled *operand, const struct tensor *scale, int64_t index) {
    int64_t offset = 0;
    for (int back = 1; back <= operand->values->rank; back++) {
        int64_t size = size_from_end(operand->values, back), position = index % size;
        if (back <= 2)
            position /= block_along(operand, back);
        offset += position * tensor_broadcast_stride(scale, back, 0);
        index /= size;
    }
    return offset;
}

static double companion_at(const struct scaled *operand, const struct tensor *tensor, int64_t index,
                           double absent) {
    return tensor_present(tensor) ? host_value(tensor, scaled_block_offset(operand, tensor, index)) : absent;
}

void scaled_load_rounded(const struct scaled *operand, kiln_dtype precision, int64_t first, int64_t count,
                         double *values) {
    if (count == 0)
        return;
    const struct tensor *codes = operand->values;
    int64_t offset = element_offset(codes, first), stride = tensor_broadcast_stride(codes, 1, 0);
    int64_t column = first % size_from_end(codes, 1), block = scaled_block_columns(operand);
    for (int64_t i = 0; i < count;) {
        double scale = companion_at(operand, operand->scale, first + i, 1);
        double zero = companion_at(operand, operand->zero, first + i, 0);
        for (int64_t end = smaller(count, i + block - (column + i) % block); i < end; i++) {
            float code = host_load(codes, offset + i * stride);
            values[i] = ((precision == codes->dtype ? code : round_to_dtype(precision, code)) - zero) * scale;
        }
    }
}

void scaled_load(const struct scaled *operand, int64_t first, int64_t count, double *values) {
    scaled_load_rounded(operand, operand->values->dtype, first, count, values);
}
