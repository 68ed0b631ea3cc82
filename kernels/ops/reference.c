#include "kernels/ops/reference.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/core/block_decode.h"
#include "kernels/core/random.h"
#include "kernels/ops/block_data.h"
#include "protocol/dtype.h"
#include "protocol/element.h"
#include "protocol/half.h"
#include "protocol/narrow.h"

double rounding_error(kiln_dtype dtype, double size) {
    if (dtype_is_integer(dtype))
        return 0.5;
    double normal = fmax(size, ldexp(1, dtype_least_exponent(dtype)));
    return ldexp(1, ilogb(fmin(normal, dtype_most(dtype))) - dtype_digits(dtype));
}

float round_to_dtype(kiln_dtype dtype, float value) {
    if (dtype == KILN_F32)
        return value;
    if (dtype_bits(dtype) <= 8)
        return narrow_decode(dtype, narrow_encode(dtype, value));
    return dtype == KILN_F16 ? f16_to_f32(f16_from_f32(value)) : bf16_to_f32(bf16_from_f32(value));
}

int64_t element_offset(const struct tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis > 0; axis--) {
        offset += index % tensor->shape[axis] * tensor->strides[axis];
        index /= tensor->shape[axis];
    }
    return tensor->rank ? offset + index * tensor->strides[0] : 0;
}

void *host_element(const struct tensor *tensor, int64_t offset) {
    if (dtype_in(tensor->dtype, DTYPES_BLOCKED))
        return (void *)block_at(tensor->dtype, (const void *)(uintptr_t)tensor->address, offset);
    return (void *)(uintptr_t)(tensor->address + (uint64_t)(offset * dtype_bits(tensor->dtype) >> 3));
}

double host_part(const struct tensor *tensor, int64_t offset, int part) {
    if (dtype_parts(tensor->dtype) == 1)
        return host_value(tensor, offset);
    return element_get((const void *)(uintptr_t)tensor->address, part_dtype(tensor->dtype),
                       2 * offset + part);
}

void host_store_part(const struct tensor *tensor, int64_t offset, int part, double value) {
    element_set((void *)(uintptr_t)tensor->address, part_dtype(tensor->dtype),
                offset * dtype_parts(tensor->dtype) + part, value);
}

double host_value(const struct tensor *tensor, int64_t offset) {
    if (dtype_in(tensor->dtype, DTYPES_BLOCKED))
        return block_value(tensor->dtype, (const void *)(uintptr_t)tensor->address, offset);
    return element_get((const void *)(uintptr_t)tensor->address, tensor->dtype, offset);
}

float host_load(const struct tensor *tensor, int64_t offset) {
    return (float)host_value(tensor, offset);
}

void host_store(const struct tensor *tensor, int64_t offset, double value) {
    host_store_part(tensor, offset, 0, value);
}

/* Integers and e2m1 cover their range, since random_value would give them only a few codes. */
static double random_element(kiln_dtype dtype, uint64_t *random_state) {
    if (dtype == KILN_E8M0)
        return ldexp(1, (int)random_between(random_state, -3, 1));
    if (dtype_in(dtype, DTYPES_INT8 | DTYPES_PACKED))
        return narrow_decode(dtype, (uint8_t)random_between(random_state, 0, (1 << dtype_bits(dtype)) - 1));
    return dtype_is_integer(dtype) ? (double)random_between(random_state, -8, 8) : random_value(random_state);
}

/* The last axis, which loops walk without dividing. */
struct row {
    int64_t length, stride;
};

static struct row last_axis(const struct tensor *tensor) {
    int axis = tensor->rank - 1;
    return axis < 0 ? (struct row){1, 0} : (struct row){tensor->shape[axis], tensor->strides[axis]};
}

void host_fill_random(const struct tensor *tensor, uint64_t *random_state) {
    struct row row = last_axis(tensor);
    for (int64_t first = 0, count = tensor_elements(tensor); first < count; first += row.length) {
        int64_t start = element_offset(tensor, first);
        if (dtype_in(tensor->dtype, DTYPES_BLOCKED)) {
            blocks_fill_random(host_element(tensor, start), tensor->dtype,
                               row.length / block_elements(tensor->dtype), random_state);
            continue;
        }
        for (int64_t i = 0; i < row.length; i++)
            for (int part = 0; part < dtype_parts(tensor->dtype); part++)
                host_store_part(tensor, start + i * row.stride, part,
                                random_element(tensor->dtype, random_state));
    }
}

bool expected_allocate(struct expected *expected, int64_t count, struct error *error) {
    expected->values = calloc(2 * (size_t)count + 1, sizeof(double));
    if (!expected->values)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a reference of %" PRId64 " elements",
                    count);
    expected->bounds = expected->values + count;
    return true;
}

void expected_free(struct expected *expected) {
    free(expected->values);
    *expected = (struct expected){0};
}

static bool acceptable(double actual, double value, double bound, kiln_dtype dtype) {
    if (actual == value || fabs(actual - value) <= bound || isinf(bound))
        return true;
    if (isnan(value))
        return isnan(actual);
    return isinf(actual) && (actual > 0) == (value > 0) && fabs(value) + bound > dtype_most(dtype);
}

static struct shape_text index_text(const struct tensor *tensor, int64_t index) {
    struct tensor position = {.rank = tensor->rank};
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        position.shape[axis] = index % tensor->shape[axis];
        index /= tensor->shape[axis];
    }
    return shape_text(&position);
}

static bool compare_part(const struct expected *expected, const struct tensor *actual, int part,
                         struct error *error) {
    const int parts = dtype_parts(actual->dtype);
    const double *values = expected->values + part, *bounds = expected->bounds + part;
    struct row row = last_axis(actual);
    int64_t count = tensor_elements(actual), wrong = 0, first_wrong = 0, last_wrong = 0;
    for (int64_t first = 0; first < count; first += row.length) {
        int64_t offset = element_offset(actual, first);
        for (int64_t i = first; i < first + row.length; i++, offset += row.stride) {
            if (acceptable(host_part(actual, offset, part), values[i * parts], bounds[i * parts],
                           actual->dtype))
                continue;
            first_wrong = wrong++ ? first_wrong : i;
            last_wrong = i;
        }
    }
    if (wrong == 0)
        return true;
    return fail(
        error, KILN_DEVICE_ERROR,
        "%" PRId64 " of %" PRId64 " %s are wrong, from %s to %s; the first is %.9g, not %.9g within %.2g",
        wrong, count, part ? "imaginary parts" : "elements", index_text(actual, first_wrong).text,
        index_text(actual, last_wrong).text, host_part(actual, element_offset(actual, first_wrong), part),
        values[first_wrong * parts], bounds[first_wrong * parts]);
}

bool expected_compare(const struct expected *expected, const struct tensor *actual, struct error *error) {
    return compare_part(expected, actual, 0, error) &&
           (dtype_parts(actual->dtype) == 1 || compare_part(expected, actual, 1, error));
}
