/* Values of a product in double precision, each with a bound on the error of a kernel that works in f32. */
#ifndef KILN_KERNELS_ESTIMATE_H
#define KILN_KERNELS_ESTIMATE_H

#include "kernels/ops/gemm_problem.h"

struct dot {
    double sum, magnitude; /* of a * b, and of |a * b| */
};

struct estimate {
    double value, bound;
};

struct dot dot_product(const double *a, const double *b, int64_t length);

double summation_error(struct dot dot, int64_t length);
/* Of adding terms such as a bias, whose sizes sum to `size`. */
double addition_error(double size);

struct estimate estimate_activated(enum activation act, struct estimate x);
/* Widens the bound for rounding to `dtype`. */
struct estimate estimate_rounded(struct estimate x, kiln_dtype dtype);

#endif
