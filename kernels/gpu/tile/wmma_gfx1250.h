// tile.h for gfx1250, on WMMA with K = 32 in waves of 32.
#pragma once

#include "kernels/gpu/tile/amd.h"

namespace tile {

constexpr int SLAB_VECTORS = 2;
constexpr int SUMS = 8;

struct Slab {
    Vector vectors[SLAB_VECTORS];
};

struct Sums {
    Packed<float, SUMS> values;
};

DEVICE int slab_k(int vector) {
    return 16 * vector + 8 * lane_group();
}

DEVICE int sum_row(int index) {
    return 8 * lane_group() + index;
}

template <int COLS> DEVICE constexpr int sums_offset(int row) {
    return staggered_offset<COLS, 8>(row);
}

// The other arguments ask for no negation and no reuse of operands.
template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
    using F16 = Packed<_Float16, 16>;
    using BF16 = Packed<__bf16, 16>;
    if constexpr (D == KILN_F16)
        sums.values = __builtin_amdgcn_wmma_f32_16x16x32_f16(false, as<F16>(a), false, as<F16>(b), 0,
                                                             sums.values, false, false);
    else
        sums.values = __builtin_amdgcn_wmma_f32_16x16x32_bf16(false, as<BF16>(a), false, as<BF16>(b), 0,
                                                              sums.values, false, false);
}

constexpr kiln_dtype NATIVE_E4M3 = KILN_E4M3, NATIVE_E5M2 = KILN_E5M2;

// Likewise; `true` says that an integer operand is signed.
template <kiln_dtype A, kiln_dtype B> DEVICE void multiply_bytes(Sums &sums, const Slab &a, const Slab &b) {
    const auto rows = as<Packed<int, 8>>(a), cols = as<Packed<int, 8>>(b);
    if constexpr (A == KILN_I8)
        sums = as<Sums>(__builtin_amdgcn_wmma_i32_16x16x64_iu8(true, rows, true, cols,
                                                               as<Packed<int, SUMS>>(sums), false, false));
    else
        sums.values =
            FP8_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x64_, , rows, cols, 0, sums.values, false, false);
}

} // namespace tile
