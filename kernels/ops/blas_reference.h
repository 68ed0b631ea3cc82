/* One element of a product in f64, c64 or c128, in extended precision, with a bound on a kernel's error. */
#ifndef KILN_KERNELS_BLAS_REFERENCE_H
#define KILN_KERNELS_BLAS_REFERENCE_H

#include "kernels/ops/product.h"

/* `row` and `column` hold `length` elements, each with its parts as doubles. `c` and `bias` have the result's
 * shape, or are absent. Fills the entries of the `index`th element. */
void blas_reference_element(const struct product *product, const double *row, const double *column,
                            int64_t length, const struct tensor *c, const struct tensor *bias, int64_t index,
                            struct expected *out);

#endif
