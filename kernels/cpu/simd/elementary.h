/* Elementary functions, lane by lane, to 1e-6 of the result over the whole of f32. */
#ifndef KILN_KERNELS_CPU_SIMD_ELEMENTARY_H
#define KILN_KERNELS_CPU_SIMD_ELEMENTARY_H

#include <float.h>
#include <math.h>

#include "kernels/core/sine.h"
#include "kernels/cpu/simd/activation.h"

/* Squaring reaches the results that are subnormal or close to overflow. */
INLINE vec vec_exponential(vec x) {
    vec root = vec_exp_negated(0.5F * vec_abs(x));
    root = vec_select(x > 0.0F, 1.0F / root, root);
    return root * root;
}

/* With x = 2^n * m and m near 1, log m is 2 atanh((m - 1) / (m + 1)). */
INLINE vec vec_logarithm(vec x) {
    static const float SERIES[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
    const uint32_t root_half = 0x3f3504f3;
    vec_mask is_tiny = x < FLT_MIN;
    vec_bits bits = (vec_bits)vec_select(is_tiny, x * 0x1p24F, x) - root_half;
    vec n = __builtin_convertvector(((vec_mask)bits >> 23) - (is_tiny & 24), vec);
    vec m = (vec)((bits & 0x7fffff) + root_half), s = (m - 1.0F) / (m + 1.0F);
    vec result = vec_fma(n, vec_splat((float)M_LN2), s * vec_polynomial(s * s, SERIES, 5));
    vec special = vec_select(x == 0.0F, vec_splat(-INFINITY), vec_select(x < 0.0F, vec_splat(NAN), x));
    return vec_select((x > 0.0F) & (x < INFINITY), result, special);
}

INLINE vec vec_tanh(vec x) {
    static const float TAYLOR[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    vec size = vec_abs(x), small = vec_exp_negated(2.0F * size);
    vec result =
        vec_select(size < 0.3F, size * vec_polynomial(x * x, TAYLOR, 5), (1.0F - small) / (1.0F + small));
    return (vec)((vec_bits)result | ((vec_bits)x & 0x80000000));
}

/* For LANES angles. */
INLINE void turn_lanes(const float *restrict angles, float *restrict cosines, float *restrict sines) {
    int far = 0;
    for (int i = 0; i < LANES; i++) {
        struct turn turn = turn_by_near(angles[i]);
        cosines[i] = turn.cosine;
        sines[i] = turn.sine;
        far |= fabsf(angles[i]) > SINE_NEAR_LIMIT;
    }
    for (int i = 0; far && i < LANES; i++) {
        struct turn turn = turn_by(angles[i]);
        cosines[i] = turn.cosine;
        sines[i] = turn.sine;
    }
}

#endif
