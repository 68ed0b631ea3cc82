// Elementary functions to 1e-6 of the result over the whole of f32, with C's answers for special values.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/codecs.h"

constexpr float F32_INFINITY = __builtin_huge_valf();

DEVICE float not_a_number() {
    return tile::as<float>(0x7fc00000);
}

// These two propagate NaN.
DEVICE float greater(float a, float b) {
    return a > b || a != a ? a : b;
}

DEVICE float lesser(float a, float b) {
    return a < b || a != a ? a : b;
}

// 2^(whole + fraction), in two factors so that it reaches subnormal results and infinity.
DEVICE float exp2_in_parts(float whole, float fraction) {
    const int exponent = int(__builtin_fminf(__builtin_fmaxf(whole, -250), 250)), half = exponent >> 1;
    return tile::exp2(fraction) * power_of_two(half) * power_of_two(exponent - half);
}

DEVICE float exponential(float x) {
    constexpr float LOG2_E_REST = 1.92596303e-8F;
    x = lesser(greater(x, -120), 120);
    const float whole = __builtin_rintf(x * LOG2_E);
    return exp2_in_parts(whole, __builtin_fmaf(x, LOG2_E_REST, __builtin_fmaf(x, LOG2_E, -whole)));
}

// In double precision, since a power multiplies its error. With x = 2^n * m and m near 1, log m is
// 2 atanh((m - 1) / (m + 1)).
DEVICE double precise_log2(float x) {
    constexpr uint32_t ROOT_HALF = 0x3f3504f3;
    const bool is_tiny = x < 0x1p-126F;
    const uint32_t bits = tile::as<uint32_t>(is_tiny ? x * 0x1p24F : x) - ROOT_HALF;
    const float m = tile::as<float>((bits & 0x7fffff) + ROOT_HALF);
    const double guess = tile::reciprocal(m + 1), s = (m - 1.0) * guess * (2 - (m + 1.0) * guess);
    const float square = float(s * s);
    const float rest = 1.0F / 5 + square * (1.0F / 7 + square * (1.0F / 9 + square * (1.0F / 11)));
    const double series = s + s * s * s * (1.0 / 3 + double(square * rest));
    if (x > 0 && x < F32_INFINITY)
        return (int(bits) >> 23) - (is_tiny ? 24 : 0) + 2.8853900817779268 * series;
    return x == 0 ? -F32_INFINITY : x < 0 ? not_a_number() : x;
}

DEVICE float logarithm(float x) {
    return float(precise_log2(x) * 0.6931471805599453);
}

DEVICE float power(float base, float exponent) {
    const float size = __builtin_fabsf(base);
    const bool is_whole = __builtin_rintf(exponent) == exponent;
    const bool is_odd = is_whole && __builtin_rintf(exponent / 2) * 2 != exponent;
    if (exponent == 0 || base == 1)
        return 1;
    if (base < 0 && !is_whole && size < F32_INFINITY)
        return not_a_number();
    const double logged = size == 1 ? 0 : precise_log2(size) * exponent, whole = __builtin_rint(logged);
    const float result =
        exp2_in_parts(float(whole), __builtin_fabs(logged) > 250 ? 0 : float(logged - whole));
    return is_odd && tile::as<int32_t>(base) < 0 ? -result : result;
}

DEVICE float hyperbolic_tangent(float x) {
    const float size = __builtin_fabsf(x), square = x * x, small = tile::exp2(-2 * LOG2_E * size);
    const float series =
        1 + square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
    const float result = size < 0.3F ? size * series : (1 - small) * tile::reciprocal(1 + small);
    return tile::as<float>(tile::as<uint32_t>(result) | (tile::as<uint32_t>(x) & 0x80000000));
}
