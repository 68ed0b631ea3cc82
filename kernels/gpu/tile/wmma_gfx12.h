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

} // namespace tile
