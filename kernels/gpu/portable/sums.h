// Getting a tile's sums out of their registers.
#pragma once

#include "kernels/gpu/tile/tile.h"

// Writes a wave's 16 x 16 sums to shared memory, among rows of COLS laid out by sums_offset.
template <int COLS> DEVICE void store_sums(float *corner, const tile::Sums &sums) {
#pragma unroll
    for (int s = 0; s < tile::SUMS; s++)
        tile::store_shared<float>(corner + tile::sums_offset<COLS>(tile::sum_row(s)) + tile::sum_col(s),
                                  sums.values[s]);
}

// Calls `finish(part, sums[part])` for each part, and uses the sums up. Registers cannot be indexed, so the
// parts move up in turn: unrolling would repeat the whole epilogue for each.
template <class Sum, int PARTS, int COUNT, class Finish>
DEVICE void drain(Sum (&sums)[PARTS][COUNT], Finish finish) {
#pragma unroll 1
    for (int part = 0; part < PARTS; part++) {
        finish(part, sums[0]);
#pragma unroll
        for (int i = 0; i < (PARTS - 1) * COUNT; i++)
            sums[i / COUNT][i % COUNT] = sums[i / COUNT + 1][i % COUNT];
    }
}
