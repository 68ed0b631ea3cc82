// Activations, good to about 1e-6, from exp2 and a reciprocal alone: not every target has a maths library.
#pragma once

#include "kernels/gpu/tile/tile.h"
#include "kernels/ops/gemm_problem.h"

constexpr float LOG2_E = 1.44269504F;

DEVICE float sigmoid(float x) {
    return tile::reciprocal(1 + tile::exp2(-LOG2_E * x));
}

// The normal tail comes from Abramowitz and Stegun's formula 7.1.26 for erfc.
DEVICE float gelu(float x) {
    float z = __builtin_fabsf(x) * 0.70710678F;
    float t = tile::reciprocal(1 + 0.3275911F * z);
    float series = t * (0.254829592F +
                        t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
    float tail = 0.5F * series * tile::exp2(-LOG2_E * z * z);
    return x * (x < 0 ? tail : 1 - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
DEVICE float gelu_tanh(float x) {
    return x * sigmoid(1.59576912F * x * (1 + 0.044715F * x * x));
}

template <int COUNT, class Function> DEVICE void transform(float *values, Function function) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values[i] = function(values[i]);
}

template <int COUNT> DEVICE void activate(float *values, int act) {
    if (act == ACT_NONE)
        return;
    if (act == ACT_RELU)
        transform<COUNT>(values, [](float x) { return x < 0 ? 0 : x; }); // keeps NaN
    else if (act == ACT_GELU)
        transform<COUNT>(values, [](float x) { return gelu(x); });
    else if (act == ACT_GELU_TANH)
        transform<COUNT>(values, [](float x) { return gelu_tanh(x); });
    else
        transform<COUNT>(values, [](float x) { return x * sigmoid(x); });
}
