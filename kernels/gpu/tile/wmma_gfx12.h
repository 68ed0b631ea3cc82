// tile.h for RDNA 4 (gfx1200, gfx1201), on WMMA in waves of 32.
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

// Not the instruction's own order of k, but any order serves when both operands use it.
DEVICE int slab_k(int vector) {
    return 16 * vector + 8 * lane_group();
}

DEVICE int sum_row(int index) {
    return 8 * lane_group() + index;
}

template <int COLS> DEVICE constexpr int sums_offset(int row) {
    return staggered_offset<COLS, 8>(row);
}

template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
    using F16 = Packed<_Float16, 8>;
    using BF16 = Packed<short, 8>;
#pragma unroll
    for (int step = 0; step < 2; step++) {
        if constexpr (D == KILN_F16)
            sums.values = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
                operand<F16>(a, step), operand<F16>(b, step), sums.values);
        else
            sums.values = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(
                operand<BF16>(a, step), operand<BF16>(b, step), sums.values);
    }
}

constexpr kiln_dtype NATIVE_E4M3 = KILN_E4M3, NATIVE_E5M2 = KILN_E5M2;

// The other arguments say that integers are signed, and that their sums wrap.
template <kiln_dtype A, kiln_dtype B> DEVICE void multiply_bytes(Sums &sums, const Slab &a, const Slab &b) {
#pragma unroll
    for (int step = 0; step < 4; step++) {
        const auto rows = operand<Packed<int, 2>>(a, step), cols = operand<Packed<int, 2>>(b, step);
        if constexpr (A == KILN_I8)
            sums = as<Sums>(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
                true, rows, true, cols, as<Packed<int, SUMS>>(sums), false));
        else
            sums.values =
                FP8_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_, _w32_gfx12, rows, cols, sums.values);
    }
}

} // namespace tile
