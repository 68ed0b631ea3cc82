#include "kernels/measure/digest.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/reference.h"

enum {
    FEW_VALUES = 1 << 14,
    SHORTEST_STRETCH = 32,
    LONGEST_STRETCH = 512,
    NEIGHBOURS = 8,
};

/* Of the typical size of a value. Right kernels differ by a few roundings, which is a tenth of this. */
static const double TOLERANCE = 1. / 16, CODE_TOLERANCE = 1. / 4;

static struct tensor with_last_axis(struct tensor tensor, int64_t size, int64_t stride) {
    tensor.shape[tensor.rank] = size;
    tensor.strides[tensor.rank++] = stride;
    return tensor;
}

static struct tensor as_real(struct tensor tensor) {
    bool has_parts = dtype_in(tensor.dtype, DTYPES_COMPLEX);
    tensor.dtype = part_dtype(tensor.dtype);
    for (int axis = 0; has_parts && axis < tensor.rank; axis++)
        tensor.strides[axis] *= 2;
    return has_parts && tensor.rank < KILN_MAX_RANK ? with_last_axis(tensor, 2, 1) : tensor;
}

/* The output with its stretches along the last axis. Rows that do not divide stay whole. */
static struct tensor in_stretches(struct tensor output) {
    int last = output.rank - 1;
    int64_t columns = output.shape[last], stride = output.strides[last], stretch = 1;
    int64_t wanted = clamp(tensor_elements(&output) / FEW_VALUES, SHORTEST_STRETCH, LONGEST_STRETCH);
    while (stretch < wanted && columns % (2 * stretch) == 0)
        stretch *= 2;
    if (stretch < SHORTEST_STRETCH || output.rank == KILN_MAX_RANK)
        return output;
    output.shape[last] /= stretch;
    output.strides[last] *= output.shape[last] > 1 ? stretch : 0;
    return with_last_axis(output, stretch, stride);
}

static bool sum_stretches(struct meter *meter, const struct tensor *x, struct tensor *sums,
                          struct error *error) {
    struct call call;
    if (!call_begin(&call, &sum_op, error) || !call_set_operand(&call, "x", x, error) ||
        !call_set_text(&call, "out_dtype", "f32", error) || !call_infer(&call, "out", sums, error) ||
        !area_ensure(meter, &meter->sums, (uint64_t)round_up((int64_t)extent_size(sums), 1 << 20), error))
        return false;
    sums->address = meter->sums.address;
    struct plan plan = {.scratch = meter->scratch.address};
    bool ok = call_set_operand(&call, "out", sums, error) && call_check(&call, error) &&
              engine_plan(meter->engine, &call, &plan, error) &&
              (plan.scratch_size <= meter->scratch.size ||
               fail(error, KILN_OUT_OF_MEMORY, "the sums of an output need too much scratch")) &&
              meter_finish(meter, meter_launch(meter, plan.launches, plan.launch_count, error), error);
    plan_clear(&plan);
    return ok;
}

bool digest_take(struct meter *meter, const struct tensor *output, struct digest *digest,
                 struct error *error) {
    struct tensor values = as_real(*output);
    digest->stretch = 1;
    if (dtype_in(output->dtype, DTYPES_PLAIN) && tensor_elements(output) > FEW_VALUES &&
        size_from_end(output, 1) >= SHORTEST_STRETCH) {
        struct tensor stretches = in_stretches(*output);
        digest->stretch = size_from_end(&stretches, 1);
        if (!sum_stretches(meter, &stretches, &values, error))
            return false;
    }
    digest->bytes = malloc(extent_size(&values) + 1);
    if (!digest->bytes)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to read an output");
    digest->values = tensor_over(values, digest->bytes);
    return meter_read(meter, lowest_address(&values), digest->bytes, extent_size(&values), error);
}

void digest_free(struct digest *digest) {
    free(digest->bytes);
    *digest = (struct digest){0};
}

/* In row-major order, for the caller to free. */
static double *load(const struct digest *digest, struct error *error) {
    const struct tensor *tensor = &digest->values;
    int64_t count = tensor_elements(tensor), columns = size_from_end(tensor, 1);
    int64_t stride = tensor_broadcast_stride(tensor, 1, 0);
    double *values = calloc((size_t)count + 1, sizeof *values);
    if (!values)
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory to compare an output");
    for (int64_t first = 0; values && first < count; first += columns)
        for (int64_t i = 0, start = element_offset(tensor, first); i < columns; i++)
            values[first + i] = host_value(tensor, start + i * stride);
    return values;
}

bool digest_check_written(const struct digest *digest, struct error *error) {
    if (dtype_is_integer(digest->values.dtype))
        return true;
    double *values = load(digest, error);
    if (!values)
        return false;
    int64_t count = tensor_elements(&digest->values), i = 0;
    while (i < count && !isnan(values[i]))
        i++;
    free(values);
    return i == count || fail(error, KILN_DEVICE_ERROR, "element %" PRId64 "%s is unwritten or NaN",
                              i * digest->stretch, digest->stretch > 1 ? ", or one soon after it," : "");
}

static double typical_size(const double *values, int64_t first, int64_t end) {
    double squares = 0;
    for (int64_t i = first; i < end; i++)
        squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    return sqrt(squares / (double)(end - first));
}

/* The first value that is far from the trusted one, or `count`. Some parts of an output are larger than most,
 * as causal attention's first rows are. */
static int64_t find_far(const double *trusted, const double *values, int64_t count, double tolerance) {
    double everywhere = tolerance * typical_size(trusted, 0, count);
    for (int64_t i = 0; i < count; i++) {
        double distance = fabs(values[i] - trusted[i]);
        if (distance <= everywhere || values[i] == trusted[i] || (isnan(values[i]) && isnan(trusted[i])))
            continue;
        double nearby = typical_size(trusted, larger(i - NEIGHBOURS, 0), smaller(i + NEIGHBOURS, count));
        if (!(distance <= tolerance * fmax(nearby, fabs(trusted[i]))))
            return i;
    }
    return count;
}

bool digest_compare(const struct digest *trusted, const struct digest *digest, struct error *error) {
    if (memcmp(trusted->bytes, digest->bytes, extent_size(&digest->values)) == 0)
        return true;
    kiln_dtype dtype = digest->values.dtype;
    double tolerance = dtype_in(dtype, DTYPES_INDEX) ? 0
                       : dtype_bits(dtype) <= 8      ? CODE_TOLERANCE
                                                     : TOLERANCE;
    double *right = load(trusted, error), *values = right ? load(digest, error) : NULL;
    int64_t count = tensor_elements(&digest->values),
            far = values ? find_far(right, values, count, tolerance) : 0;
    if (values && far < count)
        error_set(error, KILN_DEVICE_ERROR,
                  "%" PRId64 " elements from element %" PRId64
                  " sum to %.6g, but to %.6g in an earlier result",
                  digest->stretch, far * digest->stretch, values[far], right[far]);
    free(right);
    free(values);
    return far == count;
}
