/* A product in f64, c64 or c128, and the arithmetic that follows its sums. Device code includes this file
 * too. */
#ifndef KILN_KERNELS_BLAS_PROBLEM_H
#define KILN_KERNELS_BLAS_PROBLEM_H

#include "kernels/core/anywhere.h"
#include "kernels/ops/gemm_problem.h"

struct blas_number {
    double re, im;
};

/* All its matrices have one dtype, and only a real one has an activation. Of `gemm`, it uses neither alpha
 * and beta nor the splits and live_rows. */
struct blas_problem {
    struct gemm_problem gemm;
    struct blas_number alpha, beta;
    int32_t conjugate_a, conjugate_b;
};

ANYWHERE struct blas_number blas_times(struct blas_number x, struct blas_number y) {
    struct blas_number product = {x.re * y.re, x.re * y.im};
    if (x.im != 0) { /* so that an infinite part leaves the other alone */
        product.re -= x.im * y.im;
        product.im += x.im * y.re;
    }
    return product;
}

ANYWHERE struct blas_number blas_plus(struct blas_number x, struct blas_number y) {
    struct blas_number sum = {x.re + y.re, x.im + y.im};
    return sum;
}

/* For |x| up to 700. AMD's kernels are built without a maths library. */
ANYWHERE double blas_exp(double x) {
    const int32_t power = (int32_t)(x * 1.4426950408889634 + (x < 0 ? -0.5 : 0.5));
    const double rest = x - power * 0x1.62e42feep-1 - power * 0x1.a39ef35793c76p-33; /* ln 2 in two parts */
    double sum = 1, scale;
    for (int term = 14; term > 0; term--)
        sum = 1 + sum * rest / term;
    const uint64_t bits = (uint64_t)(power + 1023) << 52;
    __builtin_memcpy(&scale, &bits, sizeof scale);
    return sum * scale;
}

/* The normal distribution's function, by a series whose terms all have one sign. */
ANYWHERE double blas_normal(double x) {
    if (x * x > 75)
        return x > 0;
    double term = x, sum = 0;
    for (int divisor = 3; sum + term != sum; divisor += 2) {
        sum += term;
        term *= x * x / divisor;
    }
    return 0.5 + sum * blas_exp(-0.5 * x * x) * 0.3989422804014327;
}

ANYWHERE double blas_activate(int32_t act, double x) {
    if (act == ACT_NONE || __builtin_isnan(x))
        return x;
    if (act == ACT_RELU)
        return x < 0 ? 0 : x;
    const double argument = act == ACT_GELU_TANH ? 1.5957691216057308 * (x + 0.044715 * x * x * x) : x;
    if (argument < -700 || argument > 700)
        return x < 0 ? 0 : x;
    return act == ACT_GELU ? x * blas_normal(x) : x / (1 + blas_exp(-argument));
}

#ifndef __cplusplus
extern const struct family blas_family;
#endif

#endif
