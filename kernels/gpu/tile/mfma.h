// tile.h for CDNA (gfx90a, gfx942, gfx950), on MFMA in waves of 64.
#pragma once

#include "kernels/gpu/tile/amd.h"

namespace tile {

constexpr int SLAB_VECTORS = 1;
constexpr int SUMS = 4;

struct Slab {
    Vector vectors[SLAB_VECTORS];
};

struct Sums {
    Packed<float, SUMS> values;
};

// The order of k in gfx950's instruction. Any order serves the others, since both operands use it.
DEVICE int slab_k(int) {
    return 8 * lane_group();
}

DEVICE int sum_row(int index) {
    return 4 * lane_group() + index;
}

template <int COLS> DEVICE constexpr int sums_offset(int row) {
    return staggered_offset<COLS, 4>(row);
}

#ifdef __gfx950__

template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
    using F16 = Packed<_Float16, 8>;
    using BF16 = Packed<__bf16, 8>;
    if constexpr (D == KILN_F16)
        sums.values = __builtin_amdgcn_mfma_f32_16x16x32_f16(as<F16>(a), as<F16>(b), sums.values, 0, 0, 0);
    else
        sums.values = __builtin_amdgcn_mfma_f32_16x16x32_bf16(as<BF16>(a), as<BF16>(b), sums.values, 0, 0, 0);
}

#else

template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
    using F16 = Packed<_Float16, 4>;
    using BF16 = Packed<short, 4>;
#pragma unroll
    for (int step = 0; step < 2; step++) {
        if constexpr (D == KILN_F16)
            sums.values = __builtin_amdgcn_mfma_f32_16x16x16f16(operand<F16>(a, step), operand<F16>(b, step),
                                                                sums.values, 0, 0, 0);
        else
            sums.values = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
                operand<BF16>(a, step), operand<BF16>(b, step), sums.values, 0, 0, 0);
    }
}

#endif

#if defined(__gfx90a__)
constexpr kiln_dtype NATIVE_E4M3 = KILN_DTYPE_NONE, NATIVE_E5M2 = KILN_DTYPE_NONE;
#elif defined(__gfx942__)
constexpr kiln_dtype NATIVE_E4M3 = KILN_E4M3FNUZ, NATIVE_E5M2 = KILN_E5M2FNUZ;
#else
constexpr kiln_dtype NATIVE_E4M3 = KILN_E4M3, NATIVE_E5M2 = KILN_E5M2;
#endif

DEVICE Packed<int, SUMS> multiply_i8(Packed<int, SUMS> sums, const Slab &a, const Slab &b) {
#if defined(__gfx90a__)
#pragma unroll
    for (int step = 0; step < 4; step++)
        sums =
            __builtin_amdgcn_mfma_i32_16x16x16i8(operand<int>(a, step), operand<int>(b, step), sums, 0, 0, 0);
#elif defined(__gfx942__)
#pragma unroll
    for (int step = 0; step < 2; step++)
        sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(operand<long>(a, step), operand<long>(b, step), sums, 0,
                                                     0, 0);
#else
    sums = __builtin_amdgcn_mfma_i32_16x16x64_i8(as<Packed<int, 4>>(a), as<Packed<int, 4>>(b), sums, 0, 0, 0);
#endif
    return sums;
}

template <kiln_dtype A, kiln_dtype B> DEVICE void multiply_bytes(Sums &sums, const Slab &a, const Slab &b) {
    if constexpr (A == KILN_I8) {
        sums = as<Sums>(multiply_i8(as<Packed<int, SUMS>>(sums), a, b));
    } else {
#pragma unroll
        for (int step = 0; step < 2; step++)
            sums.values = FP8_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x32_, , operand<long>(a, step),
                                      operand<long>(b, step), sums.values, 0, 0, 0);
    }
}

} // namespace tile
