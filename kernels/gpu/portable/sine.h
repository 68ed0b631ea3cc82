// Sine and cosine to about 1e-7, for angles up to 1e9: not every target has a maths library.
#pragma once

#include "kernels/gpu/tile/tile.h"

DEVICE void sine_and_cosine(float angle, float &sine, float &cosine) {
    constexpr double QUARTERS_IN_RADIAN = 0.63661977236758134308, ROUNDER = 0x1.8p52;
    const double shifted = __builtin_fma(double(angle), QUARTERS_IN_RADIAN, ROUNDER);
    const uint32_t quarters = uint32_t(tile::as<uint64_t>(shifted));
    const float x = float(__builtin_fma(double(angle), QUARTERS_IN_RADIAN, ROUNDER - shifted)) * 1.57079633F;
    const float square = x * x;
    auto taylor = [&](float a, float b, float c, float d) {
        return __builtin_fmaf(__builtin_fmaf(__builtin_fmaf(d, square, c), square, b), square, a) * square;
    };
    const float odd = __builtin_fmaf(taylor(-1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880), x, x);
    const float even = 1 + taylor(-1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320);
    sine = quarters & 1 ? even : odd;
    cosine = quarters & 1 ? odd : even;
    sine = quarters & 2 ? -sine : sine;
    cosine = (quarters + 1) & 2 ? -cosine : cosine;
}
