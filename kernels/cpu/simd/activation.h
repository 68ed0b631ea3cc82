/* The activations, lane by lane, to about 1e-6. NaN stays NaN in all of them. */
#ifndef KILN_KERNELS_CPU_SIMD_ACTIVATION_H
#define KILN_KERNELS_CPU_SIMD_ACTIVATION_H

#include "kernels/cpu/simd/vector.h"
#include "kernels/ops/gemm_problem.h"

/* Coefficients run from the highest power down. */
INLINE vec vec_polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_bits)x & 0x7fffffff);
}

/* e^-x for x >= 0, as 2^n * e^r. Results too small for a normal float are zero. */
INLINE vec vec_exp_negated(vec x) {
    static const float TAYLOR[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const float log2_e = 1.44269504F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec_mask vanishes = x > 87.0F;
    x = vec_select(vanishes, vec_splat(0), -x);
    vec shifted = vec_fma(x, vec_splat(log2_e), vec_splat(rounder)), n = shifted - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), x));
    vec power = (vec)(((vec_bits)shifted + 127) << 23);
    return vec_select(vanishes, vec_splat(0), power * vec_polynomial(r, TAYLOR, 8));
}

INLINE vec vec_sigmoid(vec x) {
    vec small = vec_exp_negated(vec_abs(x));
    return vec_select(x < 0.0F, small, vec_splat(1)) / (1.0F + small);
}

/* The normal distribution function. Its tail is t * P(t) * e^(-x^2 / 2) with t = 1 / (1 + 0.3 |x|), where P
 * is a least-squares fit of the relative error for |x| up to 13.3. */
INLINE vec vec_normal_cdf(vec x) {
    static const float FIT[] = {-0.0208759475F, 0.113795112F,  -0.231376121F, 0.195945359F, -0.0828262686F,
                                0.0979456328F,  0.0777869032F, 0.110360623F,  0.119557301F, 0.119687404F};
    vec t = 1.0F / vec_fma(vec_abs(x), vec_splat(0.3F), vec_splat(1));
    vec tail = t * vec_polynomial(t, FIT, 10) * vec_exp_negated(0.5F * x * x);
    return vec_select(x < 0.0F, tail, 1.0F - tail);
}

INLINE vec vec_activate(enum activation act, vec x) {
    const float twice_root_2_over_pi = 1.59576912F;
    switch (act) {
    case ACT_RELU:
        return vec_select(x < 0.0F, vec_splat(0), x);
    case ACT_GELU:
        return x * vec_normal_cdf(x);
    case ACT_GELU_TANH: /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        return x * vec_sigmoid(twice_root_2_over_pi * x * vec_fma(x * x, vec_splat(0.044715F), vec_splat(1)));
    case ACT_SILU:
    case ACT_SILU_EXP2:
        return x * vec_sigmoid(x);
    default:
        return x;
    }
}

#endif
