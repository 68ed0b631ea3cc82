/* One row of attention in double precision, with a bound on a kernel's error. */
#ifndef KILN_KERNELS_SOFTMAX_REFERENCE_H
#define KILN_KERNELS_SOFTMAX_REFERENCE_H

#include "kernels/ops/reference.h"

/* What one key gives the row. An error is the most that a number may be off by. A noise is the most that one
 * rounding moves it, in a direction that does not depend on the other keys. */
struct softmax_term {
    double score, score_error, score_noise;
    const double *value;
    double value_size, value_noise; /* of any of its columns */
};

struct softmax_row {
    const struct softmax_term *terms; /* the keys that it sees */
    int64_t term_count, columns;
    double sink;          /* -inf for none */
    kiln_dtype precision; /* to which a kernel may round the weights */
};

/* Fills `columns` entries of `out` and one of `lse`. The bounds leave out the rounding of the results. */
void softmax_reference(const struct softmax_row *row, struct expected out, struct expected lse);

double reference_dot(const double *a, const double *b, int64_t length);

/* The most that rounding to `dtype` moves a normal number, relative to its size. */
static inline double unit_roundoff(kiln_dtype dtype) {
    return rounding_error(dtype, 1);
}

#endif
