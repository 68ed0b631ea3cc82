// How a step's share of an operand is divided among a block's threads, and where it lies in shared memory. A
// line is a row of a or a column of b. A thread's vectors run along k or across lines, as the operand does.
// No access meets a bank conflict, with 32 banks or 64.
#pragma once

#include "kernels/gpu/portable/gemm_args.h"
#include "kernels/gpu/tile/tile.h"

static_assert(PORTABLE_THREADS == 256, "a thread's index is a byte");

struct Spot {
    int line, k;
};

// Where a 16-bit element lies among rows of SLAB_K.
// Bits 1 to 3 of the row permute its four vectors, which spreads the lanes that read a slab together.
// Bits 3 and 4 also part the rows, eight apart, that a transposing store writes together. It is linear in
// xor.
DEVICE int slab_offset(Spot at) {
    const int row = at.line, turn = (row >> 1 & 3) ^ (row >> 3 & 1) * 3 ^ (row >> 3 & 2);
    return (row ^ (row >> 3 & 1)) * tile::SLAB_K + (at.k ^ turn * 8);
}

// 16-bit operands of matrix instructions. A row of shared memory holds SLAB_K of one line; a deeper step has
// all its lines once for each slab.
template <int LINE_COUNT, int SLABS> struct SlabLayout {
    using Element = uint16_t;
    static constexpr int LINES = LINE_COUNT, DEPTH = SLABS * tile::SLAB_K, ROWS = LINES * SLABS;
    static constexpr int VECTORS = LINES * DEPTH / 8 / PORTABLE_THREADS;
    static_assert(VECTORS % 2 == 0, "a thread transposes pairs of vectors");

    static DEVICE Spot spot(uint8_t thread, int vector, bool along_k) {
        Spot at = spot_in_rows(thread, vector, along_k);
        return {at.line % LINES, at.line / LINES * tile::SLAB_K + at.k};
    }

    DEVICE void stash(const tile::Vector *held, bool along_k) {
        if (along_k) {
            const int first = slab_offset(spot_in_rows(tile::opaque(tile::thread()), 0, true));
#pragma unroll
            for (int i = 0; i < VECTORS; i++)
                tile::store_shared(elements + first + i * 64 * tile::SLAB_K, held[i]);
            return;
        }
        const int first = slab_offset(spot_in_rows(tile::opaque(tile::thread()), 0, false));
#pragma unroll
        for (int i = 0; i < VECTORS; i += 2) {
#pragma unroll
            for (int e = 0; e < 8; e++) {
                uint32_t low = held[i].words[e / 2], high = held[i + 1].words[e / 2];
                tile::store_shared(elements + (first ^ slab_offset({e, 0})) + i * 64 * tile::SLAB_K,
                                   e % 2 ? low >> 16 | (high & 0xffff0000) : (low & 0xffff) | high << 16);
            }
        }
    }

    // Where this lane's share of the 16 lines from `line` on begins.
    static DEVICE int corner(int line) {
        return tile::opaque(slab_offset({line + tile::slab_row(0), tile::slab_k(0)}));
    }

    // Slab `index` of the lines `further` past a corner's: a multiple of 32, after which the layout repeats.
    DEVICE tile::Slab slab(int corner, int index, int further) const {
        tile::Slab slab;
#pragma unroll
        for (int i = 0; i < tile::SLAB_VECTORS; i++) {
            int turn =
                slab_offset({tile::slab_row(i) - tile::slab_row(0), tile::slab_k(i) - tile::slab_k(0)});
            slab.vectors[i] = tile::load_shared<tile::Vector>(elements + (corner ^ turn) +
                                                              (index * LINES + further) * tile::SLAB_K);
        }
        return slab;
    }

  private:
    // Four neighbouring threads read 64 bytes either way.
    static DEVICE Spot spot_in_rows(uint8_t thread, int vector, bool along_k) {
        if (along_k)
            return {vector * 64 + thread / 4, thread % 4 * 8};
        return {vector / 2 * 128 + thread / 64 * 32 + thread % 4 * 8, thread / 4 % 16 * 2 + vector % 2};
    }

    alignas(16) uint16_t elements[ROWS * tile::SLAB_K];
};

// f32 operands of fused multiply-adds. A row of shared memory holds one k of every line.
template <int LINE_COUNT> struct QuadLayout {
    using Element = uint32_t;
    static constexpr int LINES = LINE_COUNT, VECTORS = 1, DEPTH = 4 * PORTABLE_THREADS / LINES;

    static DEVICE Spot spot(uint8_t thread, int, bool along_k) {
        if (along_k)
            return {thread / (DEPTH / 4), thread % (DEPTH / 4) * 4};
        return {thread % (LINES / 4) * 4, thread / (LINES / 4)};
    }

    DEVICE void stash(const tile::Vector *held, bool along_k) {
        if (!along_k)
            return tile::store_shared(elements + offset(spot(tile::thread(), 0, false)), *held);
#pragma unroll
        for (int e = 0; e < 4; e++)
            tile::store_shared(elements + offset(spot(tile::thread(), 0, true)) + e * LINES, held->words[e]);
    }

    // Four lines at one k.
    DEVICE tile::Quad quad(Spot at) const {
        return tile::load_shared<tile::Quad>(elements + offset(at));
    }

  private:
    // 32 lanes of a transposing store write this many lines to every fourth row.
    static constexpr int GAP = 32 / (DEPTH / 4);

    static DEVICE int offset(Spot at) {
        return at.k * LINES + at.k / 4 * GAP + at.line;
    }

    alignas(16) uint32_t elements[DEPTH * LINES + 32];
};
