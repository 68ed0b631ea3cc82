/* A product of dequantized values, worked out element by element, with a bound on a kernel's error. */
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/quant_product.h"
#include "kernels/ops/reference.h"
#include "protocol/blocks.h"

/* What a kernel may lose to narrow arithmetic, relative to the sum and to its typical size. */
static const double QUANTIZED_ERROR = 1e-3;
/* Hopper's fp8 instructions keep about 13 bits below the largest term, and truncate the rest. So kernels move
 * their sums to f32 after each run of terms, and the runs err independently. */
static const double FP8_TRUNCATION = 0x1p-11;
static const double FP8_RUN = 128;

bool dense_rows_load(struct dense_rows *dense, const struct scaled *operand, kiln_dtype precision,
                     int64_t first, int64_t rows, struct error *error) {
    int64_t k = size_from_end(operand->values, 1);
    *dense = (struct dense_rows){calloc((size_t)(rows * k) + 1, sizeof(double)), rows, k};
    if (!dense->values)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for %s in a reference", operand->name);
    for (int64_t row = 0; row < rows; row++)
        scaled_load_rounded(operand, precision, (first + row) * k, k, dense->values + row * k);
    return true;
}

/* Against blocks, a kernel may make 16-bit integers of each run of a. Each then errs on its own, by up to
 * 2^-15 of the run's largest. Four times the root of the squares is seven standard deviations. */
static double fixed_point_error(const double *a_row, const double *b_row, int64_t k) {
    double squares = 0;
    for (int64_t first = 0; first < k; first += BLOCK_LARGE) {
        double largest = 0, weights = 0;
        for (int64_t i = first; i < k && i < first + BLOCK_LARGE; i++) {
            largest = fabs(a_row[i]) > largest ? fabs(a_row[i]) : largest;
            weights += b_row[i] * b_row[i];
        }
        squares += largest * largest * weights;
    }
    return 4 * 0x1p-15 * sqrt(squares);
}

struct estimate quant_dot(const struct scaled *a, const struct scaled *b, const double *a_row,
                          const double *b_row, int64_t k) {
    struct dot dot = dot_product(a_row, b_row, k);
    kiln_dtype of_a = a->values->dtype, of_b = b->values->dtype;
    double bound = summation_error(dot, k);
    if (k > 0 && (is_scaled(a) || is_scaled(b) || dtype_in(of_b, DTYPES_BLOCKED)))
        bound += QUANTIZED_ERROR * (fabs(dot.sum) + 2 * dot.magnitude / sqrt((double)k));
    if (dtype_in(of_b, DTYPES_BLOCKED))
        bound += fixed_point_error(a_row, b_row, k);
    if (dtype_in(of_a, DTYPES_FP8) && dtype_in(of_b, DTYPES_FP8 | DTYPES_PACKED))
        bound += FP8_TRUNCATION * dot.magnitude / sqrt(fmax(1, (double)k / FP8_RUN));
    return (struct estimate){dot.sum, bound};
}

static struct estimate finish(struct estimate sum, double bias, enum activation act, kiln_dtype dtype) {
    if (dtype == KILN_I32)
        return (struct estimate){(int32_t)(uint32_t)(int64_t)sum.value, 0};
    struct estimate x = {sum.value + bias, sum.bound + addition_error(fabs(bias))};
    return estimate_rounded(estimate_activated(act, x), dtype);
}

bool quant_reference_span(const struct scaled *a, const struct scaled *b, struct row_span span,
                          const struct tensor *bias, enum activation act, const struct tensor *out,
                          struct expected *expected, struct error *error) {
    int64_t width = size_from_end(out, 1);
    kiln_dtype precision = quant_precision(a->values->dtype, b->values->dtype);
    struct tensor addends = tensor_spread(bias, out);
    struct dense_rows rows = {0}, columns = {0};
    bool ok = dense_rows_load(&rows, a, precision, span.first_row, span.rows, error) &&
              dense_rows_load(&columns, b, b->values->dtype, span.group * width, span.n, error);
    for (int64_t row = 0; ok && row < span.rows; row++) {
        for (int64_t column = 0; column < span.n; column++) {
            int64_t index = (span.first_row + row) * width + column;
            double addend = tensor_present(bias) ? host_nth(&addends, index) : 0;
            struct estimate result = finish(
                quant_dot(a, b, rows.values + row * rows.k, columns.values + column * columns.k, span.k),
                addend, act, out->dtype);
            expected->values[index] = result.value;
            expected->bounds[index] = result.bound;
        }
    }
    free(rows.values);
    free(columns.values);
    return ok;
}
