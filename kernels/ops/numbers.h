/* For references that treat real and complex dtypes alike. */
#ifndef KILN_KERNELS_NUMBERS_H
#define KILN_KERNELS_NUMBERS_H

#include <complex.h>

#include "kernels/ops/reference.h"
#include "protocol/dtype.h"

/* The element at `offset` of a factor in host memory, as a product with a b of that dtype sees it. */
double complex host_factor(const struct tensor *tensor, int64_t offset, kiln_dtype precision);

/* Sets the `index`th element. `slack` is the error of a kernel that works in f32, and is scaled to the dtype.
 */
void expect_number(struct expected *expected, int64_t index, kiln_dtype dtype, double complex value,
                   double slack);

#endif
