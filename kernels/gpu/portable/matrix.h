// Reading and writing the matrices of a gemm_problem, whatever their dtype, strides and alignment.
#pragma once

#include "kernels/gpu/tile/tile.h"
#include "kernels/ops/gemm_problem.h"

DEVICE int element_size(const gemm_matrix &matrix) {
    return matrix.dtype == KILN_F32 ? 4 : 2;
}

// `count` is 0, or the address of a smaller number of rows.
DEVICE int live_rows(uint64_t count, int rows) {
    return count ? tile::min(rows, tile::load<int32_t>(count)) : rows;
}

DEVICE int live_rows(const gemm_problem &problem) {
    return live_rows(problem.live_rows, problem.m);
}

// Splits `index` into its remainder, returned, and its quotient, left in place. 64-bit division is slow.
DEVICE int32_t peel(int64_t &index, int32_t size) {
    int64_t quotient = index >> 32 ? index / size : uint32_t(index) / uint32_t(size);
    int32_t remainder = int32_t(index - quotient * size);
    index = quotient;
    return remainder;
}

DEVICE uint64_t batch_address(const gemm_problem &problem, const gemm_matrix &matrix, int64_t batch) {
    int64_t offset = 0;
#pragma unroll 1
    for (int axis = problem.batch_rank - 1; axis >= 0; axis--)
        offset += peel(batch, problem.batch_shape[axis]) * matrix.batch_strides[axis];
    return matrix.address + offset * element_size(matrix);
}

DEVICE uint64_t element_address(const gemm_matrix &matrix, uint64_t base, int row, int col) {
    return base + (row * matrix.row_stride + col * matrix.col_stride) * element_size(matrix);
}

DEVICE float widen_as(kiln_dtype dtype, uint32_t bits) {
    return dtype == KILN_F16 ? tile::widen<KILN_F16>(uint16_t(bits)) : tile::widen<KILN_BF16>(uint16_t(bits));
}

DEVICE uint32_t narrow_as(kiln_dtype dtype, float low, float high) {
    return dtype == KILN_F16 ? tile::narrow<KILN_F16>(low, high) : tile::narrow<KILN_BF16>(low, high);
}

DEVICE float load_element(const gemm_matrix &matrix, uint64_t address) {
    return matrix.dtype == KILN_F32 ? tile::load<float>(address)
                                    : widen_as(matrix.dtype, tile::load<uint16_t>(address));
}

DEVICE bool is_whole_quad(const gemm_matrix &matrix, uint64_t address, int count) {
    return count >= 4 && matrix.col_stride == 1 && (address & (4 * element_size(matrix) - 1)) == 0;
}

// Up to four neighbours in a row: `count` is how many columns there are from `col` on.
DEVICE tile::Quad load_quad(const gemm_matrix &matrix, uint64_t base, int row, int col, int count) {
    uint64_t address = element_address(matrix, base, row, col);
    tile::Quad quad = {};
    if (!is_whole_quad(matrix, address, count)) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (i < count)
                quad.values[i] = load_element(matrix, element_address(matrix, address, 0, i));
    } else if (matrix.dtype == KILN_F32) {
        quad = tile::load<tile::Quad>(address);
    } else {
        auto halves = tile::load<tile::HalfVector>(address);
#pragma unroll
        for (int i = 0; i < 4; i++)
            quad.values[i] = widen_as(matrix.dtype, halves.words[i / 2] >> i % 2 * 16);
    }
    return quad;
}

DEVICE void store_quad(const gemm_matrix &matrix, uint64_t base, int row, int col, int count,
                       tile::Quad quad) {
    uint64_t address = element_address(matrix, base, row, col);
    const float *values = quad.values;
    tile::HalfVector halves = {
        {narrow_as(matrix.dtype, values[0], values[1]), narrow_as(matrix.dtype, values[2], values[3])}};
    if (!is_whole_quad(matrix, address, count)) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i < count && matrix.dtype == KILN_F32)
                tile::store(element_address(matrix, address, 0, i), values[i]);
            else if (i < count)
                tile::store(element_address(matrix, address, 0, i),
                            uint16_t(halves.words[i / 2] >> i % 2 * 16));
        }
    } else if (matrix.dtype == KILN_F32) {
        tile::store(address, quad);
    } else {
        tile::store(address, halves);
    }
}
