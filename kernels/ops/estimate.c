#include "kernels/ops/estimate.h"

#include <math.h>

#include "kernels/ops/reference.h"

static const double F32_ROUNDOFF = 0x1p-24;
static const double ACTIVATION_SLOPE = 1.13; /* gelu's steepest; silu's is 1.10 */
static const double ACTIVATION_ERROR = 3e-6; /* absolute and relative, of the fast exp, erf and division */

/* Four partial sums, so that the additions need not wait for each other. */
struct dot dot_product(const double *a, const double *b, int64_t length) {
    double sums[4] = {0}, magnitudes[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= length; i += 4) {
#pragma GCC unroll 4
        for (int lane = 0; lane < 4; lane++) {
            sums[lane] += a[i + lane] * b[i + lane];
            magnitudes[lane] += fabs(a[i + lane] * b[i + lane]);
        }
    }
    struct dot dot = {sums[0] + sums[1] + sums[2] + sums[3],
                      magnitudes[0] + magnitudes[1] + magnitudes[2] + magnitudes[3]};
    for (; i < length; i++) {
        dot.sum += a[i] * b[i];
        dot.magnitude += fabs(a[i] * b[i]);
    }
    return dot;
}

static double activate(enum activation act, double x) {
    switch (act) {
    case ACT_RELU:
        return x < 0 ? 0 : x;
    case ACT_GELU:
        return 0.5 * x * erfc(-x * M_SQRT1_2);
    case ACT_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    case ACT_SILU:
    case ACT_SILU_EXP2:
        return x / (1 + exp(-x));
    default:
        return x;
    }
}

/* Rounding errors of either sign grow as the root of the length, but matrix cores truncate, losing up to
 * about two units in the last place for each 8 terms, and always toward zero. That sets the slope. */
double summation_error(struct dot dot, int64_t length) {
    return F32_ROUNDOFF * ((double)length / 4 + 16) * dot.magnitude;
}

double addition_error(double size) {
    return 4 * F32_ROUNDOFF * size;
}

struct estimate estimate_activated(enum activation act, struct estimate x) {
    double value = activate(act, x.value);
    bool smooth = act != ACT_NONE && act != ACT_RELU;
    if (!isfinite(x.value)) /* -inf through a smooth activation is 0 as a limit and NaN as a formula */
        return (struct estimate){value, smooth && x.value < 0 ? INFINITY : 0};
    return (struct estimate){
        value, smooth ? ACTIVATION_SLOPE * x.bound + ACTIVATION_ERROR * (1 + fabs(x.value)) : x.bound};
}

struct estimate estimate_rounded(struct estimate x, kiln_dtype dtype) {
    if (isfinite(x.value))
        x.bound += rounding_error(dtype, fabs(x.value) + x.bound);
    return x;
}
