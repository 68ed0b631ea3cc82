// Elements of the views of a convert_problem, as their bits.
#pragma once

#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/portable/convert_args.h"
#include "kernels/gpu/portable/matrix.h"

// Where one matrix of the batch starts in each view.
struct Origins {
    int64_t plain = 0, codes = 0, scale = 0, zero = 0;

    DEVICE Origins(const convert_problem &problem, int64_t batch) {
#pragma unroll 1
        for (int axis = problem.batch_rank - 1; axis >= 0; axis--) {
            const int index = peel(batch, problem.batch_shape[axis]);
            plain += index * problem.plain.batch_strides[axis];
            codes += index * problem.codes.batch_strides[axis];
            scale += index * problem.scale.batch_strides[axis];
            zero += index * problem.zero.batch_strides[axis];
        }
    }
};

DEVICE int64_t offset_in(const convert_view &view, int row, int col) {
    return row * view.row_stride + col * view.col_stride;
}

// The other half of a packed element's byte may be another thread's, or no part of the view.
DEVICE void store_bits(const convert_view &view, int64_t index, uint32_t bits) {
    const int width = bits_of(view.dtype);
    if (width == 32)
        return tile::store(view.address + index * 4, bits);
    if (width == 16)
        return tile::store(view.address + index * 2, uint16_t(bits));
    if (width == 8)
        return tile::store(view.address + index, uint8_t(bits));
    const uint64_t byte = view.address + (index >> 1);
    const uint32_t change = bits - load_bits(width, view.address, index);
    tile::atomic_add(byte & ~uint64_t{3}, change << (byte % 4 * 8 + (index & 1) * 4));
}

// As f32, f16 or bf16.
DEVICE uint32_t float_bits(kiln_dtype dtype, float value) {
    return dtype == KILN_F32 ? tile::as<uint32_t>(value) : narrow_as(dtype, value, 0);
}
