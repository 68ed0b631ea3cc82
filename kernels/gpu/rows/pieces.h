// Finding rows, and moving pieces of them, whatever their dtype, step and alignment.
#pragma once

#include "kernels/gpu/portable/matrix.h"
#include "kernels/gpu/rows/args.h"

// A piece as it lies in memory. 16-bit elements fill only the first vector.
struct RawPiece {
    tile::Vector vectors[2];

    DEVICE uint32_t &word(int index) {
        return vectors[index / 4].words[index % 4];
    }
};

struct Piece {
    float values[ROW_PIECE];
};

template <class Function> DEVICE void for_each_element(Function function) {
#pragma unroll
    for (int i = 0; i < ROW_PIECE; i++)
        function(i);
}

DEVICE Piece filled(float value) {
    return {{value, value, value, value, value, value, value, value}};
}

// Where a row starts in each of the first COUNT views.
template <int COUNT> struct RowStarts {
    uint64_t of[COUNT];

    DEVICE RowStarts(const rows_problem &problem, int64_t row) {
#pragma unroll
        for (int view = 0; view < COUNT; view++)
            of[view] = problem.views[view].address;
#pragma unroll 1
        for (int axis = 0; axis < problem.rank; axis++) {
            const uint32_t place = axis + 1 < problem.rank ? peel(row, problem.shape[axis]) : uint32_t(row);
#pragma unroll
            for (int view = 0; view < COUNT; view++)
                of[view] += place * problem.views[view].strides[axis];
        }
    }
};

DEVICE int float_size(kiln_dtype dtype) {
    return dtype == KILN_F32 ? 4 : 2;
}

DEVICE Piece widen_piece(kiln_dtype dtype, RawPiece raw) {
    Piece piece;
    if (dtype == KILN_F32)
        for_each_element([&](int i) { piece.values[i] = tile::as<float>(raw.word(i)); });
    else if (dtype == KILN_BF16)
        for_each_element(
            [&](int i) { piece.values[i] = widen_as(KILN_BF16, raw.word(i / 2) >> i % 2 * 16); });
    else
        for_each_element([&](int i) { piece.values[i] = widen_as(KILN_F16, raw.word(i / 2) >> i % 2 * 16); });
    return piece;
}

DEVICE RawPiece narrow_piece(kiln_dtype dtype, const Piece &piece) {
    RawPiece raw;
    for_each_element([&](int i) { raw.word(i) = tile::as<uint32_t>(piece.values[i]); });
#pragma unroll
    for (int i = 0; i < ROW_PIECE / 2; i++)
        if (dtype != KILN_F32)
            raw.word(i) = narrow_as(dtype, piece.values[2 * i], piece.values[2 * i + 1]);
    return raw;
}

// These two take a contiguous piece on a 16-byte boundary.
DEVICE RawPiece load_whole(kiln_dtype dtype, uint64_t address) {
    RawPiece raw = {{tile::load<tile::Vector>(address)}};
    if (dtype == KILN_F32)
        raw.vectors[1] = tile::load<tile::Vector>(address + sizeof(tile::Vector));
    return raw;
}

DEVICE void store_whole(kiln_dtype dtype, uint64_t address, const RawPiece &raw) {
    tile::store(address, raw.vectors[0]);
    if (dtype == KILN_F32)
        tile::store(address + sizeof(tile::Vector), raw.vectors[1]);
}

DEVICE bool is_whole(const row_view &view, uint64_t address, int count) {
    return count >= ROW_PIECE && view.step == float_size(view.dtype) && address % sizeof(tile::Vector) == 0;
}

// `count` is how many columns there are from `column` on. Elements past them are zero.
DEVICE RawPiece load_piece(const row_view &view, uint64_t start, int column, int count) {
    const uint64_t address = start + column * view.step;
    if (is_whole(view, address, count))
        return load_whole(view.dtype, address);
    RawPiece raw = {};
    if (view.dtype == KILN_F32)
        for_each_element(
            [&](int i) { raw.word(i) = i < count ? tile::load<uint32_t>(address + i * view.step) : 0; });
    else
        for_each_element([&](int i) {
            raw.word(i / 2) |= uint32_t(i < count ? tile::load<uint16_t>(address + i * view.step) : 0)
                               << i % 2 * 16;
        });
    return raw;
}

DEVICE float load_value(const row_view &view, uint64_t address) {
    return view.dtype == KILN_F32 ? tile::load<float>(address)
                                  : widen_as(view.dtype, tile::load<uint16_t>(address));
}

DEVICE void store_value(const row_view &view, uint64_t address, float value) {
    if (view.dtype == KILN_F32)
        tile::store(address, value);
    else
        tile::store(address, uint16_t(narrow_as(view.dtype, value, 0)));
}

DEVICE void store_piece(const row_view &view, uint64_t start, int column, int count, Piece piece) {
    uint64_t address = start + column * view.step;
    if (is_whole(view, address, count))
        return store_whole(view.dtype, address, narrow_piece(view.dtype, piece));
        // Registers cannot be indexed, so the values move down in turn.
#pragma unroll 1
    for (int left = tile::min<int>(count, ROW_PIECE); left > 0; left--, address += view.step) {
        store_value(view, address, piece.values[0]);
        for_each_element([&](int i) { piece.values[i] = piece.values[tile::min(i + 1, ROW_PIECE - 1)]; });
    }
}
