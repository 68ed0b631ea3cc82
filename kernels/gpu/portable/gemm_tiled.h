// 16-bit GEMM on matrix cores, for any shape and strides. The order of summation is the same for every tile
// size.
#pragma once

#include "kernels/gpu/portable/panel.h"
#include "kernels/gpu/portable/sums.h"

using namespace tile;

template <kiln_dtype D, int ROWS, int COLS, int WAVES_DOWN, class Terms>
DEVICE void tiled_product(const gate &gate, const Terms &terms) {
    const portable_gemm_args &args = terms.product();
    // The waves cover a patch of 16 x 16 blocks, one each, and patches cover the tile.
    constexpr int PATCH_ROWS = WAVES_DOWN * 16, PATCH_COLS = PORTABLE_THREADS / WAVE / WAVES_DOWN * 16;
    constexpr int DOWN = ROWS / PATCH_ROWS, ACROSS = COLS / PATCH_COLS;
    constexpr int SLABS = COLS < 128 ? 2 : 1;                                // of a step
    constexpr int GROUP = DOWN * SLAB_VECTORS < 4 ? DOWN : 4 / SLAB_VECTORS; // slabs of a that load together
    static_assert(PATCH_ROWS % 32 == 0 && PATCH_COLS % 32 == 0, "see SlabLayout::slab");
    using A = SlabLayout<ROWS, SLABS>;
    using B = SlabLayout<COLS, SLABS>;
    SHARED union {
        Panels<A, B> panels;
        float strip[sums_offset<COLS>(PATCH_ROWS)];
    } shared;
    const int wave_row = wave() % WAVES_DOWN * 16, wave_col = wave() / WAVES_DOWN * 16;

    GemmTiles<ROWS, COLS>(args).for_each(gate, &shared, [&](const GemmTile &at) {
        Sums sums[DOWN][ACROSS] = {};
        shared.panels.walk_k(terms, at, [&](const A &a, const B &b) {
            const int a_corner = A::corner(wave_row), b_corner = B::corner(wave_col);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++) {
                Slab cols[ACROSS];
#pragma unroll
                for (int j = 0; j < ACROSS; j++)
                    cols[j] = b.slab(b_corner, slab, j * PATCH_COLS);
#pragma unroll
                for (int first = 0; first < DOWN; first += GROUP) {
                    Slab rows[GROUP];
#pragma unroll
                    for (int i = 0; i < GROUP; i++)
                        rows[i] = a.slab(a_corner, slab, (first + i) * PATCH_ROWS);
                    issue_loads();
#pragma unroll
                    for (int s = 0; s < GROUP * ACROSS; s++)
                        multiply<D>(sums[first + s / ACROSS][s % ACROSS], rows[s / ACROSS], cols[s % ACROSS]);
                }
            }
        });

        Epilogue epilogue(args.problem, at.batch, at.split);
        drain(sums, [&](int strip, const Sums *blocks) {
            barrier();
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                store_sums<COLS>(shared.strip + sums_offset<COLS>(wave_row) + wave_col + j * PATCH_COLS,
                                 blocks[j]);
            barrier();
            epilogue.finish_all<PORTABLE_THREADS, COLS>(
                shared.strip, [](int row) { return sums_offset<COLS>(row); }, PATCH_ROWS,
                at.row + strip * PATCH_ROWS, at.col, terms);
        });
    });
}

template <kiln_dtype D, int ROWS, int COLS, int WAVES_DOWN>
DEVICE void gemm_tiled(const gate &gate, const portable_gemm_args &args) {
    tiled_product<D, ROWS, COLS, WAVES_DOWN>(gate, OneTerm{args});
}
