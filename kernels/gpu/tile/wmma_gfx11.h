// tile.h for RDNA 3 and 3.5 (gfx110x, gfx115x), on WMMA in waves of 32.
#pragma once

#include "kernels/gpu/tile/amd.h"

namespace tile {

constexpr int SLAB_VECTORS = 4;
constexpr int SUMS = 8;

struct Slab {
    Vector vectors[SLAB_VECTORS];
};

struct Sums {
    Packed<float, SUMS> values;
};

// A lane holds a whole row, and the upper half of the wave must repeat the lower.
DEVICE int slab_k(int vector) {
    return 8 * vector;
}

DEVICE int sum_row(int index) {
    return 2 * index + lane_group();
}

template <int COLS> DEVICE constexpr int sums_offset(int row) {
    return staggered_offset<COLS, 1>(row);
}

template <kiln_dtype D> DEVICE void multiply(Sums &sums, const Slab &a, const Slab &b) {
    using F16 = Packed<_Float16, 16>;
    using BF16 = Packed<short, 16>;
#pragma unroll
    for (int step = 0; step < 2; step++) {
        if constexpr (D == KILN_F16)
            sums.values = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(operand<F16>(a, step),
                                                                     operand<F16>(b, step), sums.values);
        else
            sums.values = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(operand<BF16>(a, step),
                                                                      operand<BF16>(b, step), sums.values);
    }
}

constexpr kiln_dtype NATIVE_E4M3 = KILN_DTYPE_NONE, NATIVE_E5M2 = KILN_DTYPE_NONE;

// The other arguments say that the operands are signed, and that sums wrap.
template <kiln_dtype, kiln_dtype> DEVICE void multiply_bytes(Sums &sums, const Slab &a, const Slab &b) {
    using Bytes = Packed<int, 4>;
#pragma unroll
    for (int step = 0; step < 4; step++)
        sums = as<Sums>(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, operand<Bytes>(a, step), true,
                                                                   operand<Bytes>(b, step),
                                                                   as<Packed<int, SUMS>>(sums), false));
}

} // namespace tile
