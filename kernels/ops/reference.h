/* What references are made of: elements of tensors in host memory, and expected results with error bounds. */
#ifndef KILN_KERNELS_REFERENCE_H
#define KILN_KERNELS_REFERENCE_H

#include "kernels/core/tensor.h"
#include "protocol/dtype.h"

/* The right values of one output, in row-major order, before rounding to its dtype. An element may be off by
 * its bound, rounding included. NaN asks for any NaN, and an infinite bound allows anything. */
struct expected {
    double *values, *bounds;
};

/* A complex element has two entries there, its real part and then its imaginary one. */
static inline int dtype_parts(kiln_dtype dtype) {
    return dtype == KILN_C64 || dtype == KILN_C128 ? 2 : 1;
}

/* Makes room for `count` elements. expected_free also takes a zeroed one. */
bool expected_allocate(struct expected *expected, int64_t count, struct error *error);
void expected_free(struct expected *expected);

/* Compares a tensor in host memory. Fails with KILN_DEVICE_ERROR, the count of wrong elements and the first.
 */
bool expected_compare(const struct expected *expected, const struct tensor *actual, struct error *error);

/* The most that rounding to nearest in `dtype` moves a value of this size. */
double rounding_error(kiln_dtype dtype, double size);

/* How many elements from the address the `index`th one in row-major order lies. */
int64_t element_offset(const struct tensor *tensor, int64_t index);

/* The element at `offset` of a tensor in host memory: see protocol/element.h. A packed one has its byte,
 * and one of a block dtype its block, and cannot be stored. */
void *host_element(const struct tensor *tensor, int64_t offset);
double host_value(const struct tensor *tensor, int64_t offset);
float host_load(const struct tensor *tensor, int64_t offset);
void host_store(const struct tensor *tensor, int64_t offset, double value);

/* Part 0 or 1 of a complex element, or part 0 of any other. */
double host_part(const struct tensor *tensor, int64_t offset, int part);
void host_store_part(const struct tensor *tensor, int64_t offset, int part, double value);

/* The value of the `index`th element in row-major order. */
static inline double host_nth(const struct tensor *tensor, int64_t index) {
    return host_value(tensor, element_offset(tensor, index));
}

/* The nearest value that `dtype` holds, which is f32 or has at most 16 bits. */
float round_to_dtype(kiln_dtype dtype, float value);

/* Gives every float a random_value, but e8m0 a power of two from 1/8 to 2. Integers of 8 bits and packed
 * dtypes get any code, and wider integers -8 to 8. For blocks, see block_data.h. */
void host_fill_random(const struct tensor *tensor, uint64_t *random_state);

#endif
