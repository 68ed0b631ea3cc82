/* An operand X with its X_scale, X_zero and X_block. A value is (code - zero) * scale. Blocks cover the last
 * two axes, and an operand with fewer is one row. */
#ifndef KILN_KERNELS_SCALED_H
#define KILN_KERNELS_SCALED_H

#include "kernels/core/tensor.h"
#include "protocol/dtype.h"

enum {
    DTYPES_SCALE = DTYPES_PLAIN | DTYPES_FP8 | DTYPE_BIT(KILN_E8M0)
};

struct scaled {
    const char *name;                           /* of the operand: "k_cache" */
    const char *prefix;                         /* of its three companions: "k_cache_" */
    const struct tensor *values, *scale, *zero; /* never NULL, but the last two may be absent */
    int64_t block_rows, block_columns;          /* as given: 0 is the whole axis */
};

/* Checks the dtypes of scale and zero against two sets, and their shapes. Each has the operand's rank and one
 * element a block, except that any axis may have size 1 if it is not among the last two. An operand with one
 * block a matrix may also have a scale of one element in any rank. */
bool scaled_check(const struct scaled *operand, unsigned scale_dtypes, unsigned zero_dtypes,
                  struct error *error);

/* The size of the axis that is `back` places from the end, where the last is 1; 1 if there is no such axis.
 */
int64_t size_from_end(const struct tensor *tensor, int back);

/* How many rows or columns share a scale: from 1 to the axis, or 1 when that is empty. */
int64_t scaled_block_rows(const struct scaled *operand);
int64_t scaled_block_columns(const struct scaled *operand);

/* The full shape of the operand's scale. */
struct tensor scaled_scale_shape(const struct scaled *operand);

/* The offset in the scale or the zero of the block that holds the operand's `index`th element in row-major
 * order. */
int64_t scaled_block_offset(const struct scaled *operand, const struct tensor *scale, int64_t index);

/* Dequantizes `count` elements of one row in host memory, from the `first`th in row-major order. */
void scaled_load(const struct scaled *operand, int64_t first, int64_t count, double *values);

/* Fails with "NAME is f64 but must be f16, bf16 or f32". An absent tensor passes. */
bool check_dtype_in(const char *name, kiln_dtype dtype, unsigned set, struct error *error);

#endif
