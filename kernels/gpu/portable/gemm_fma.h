// f32 GEMM by fused multiply-adds in the order of k, for any shape and strides.
#pragma once

#include "kernels/gpu/portable/panel.h"
#include "kernels/gpu/portable/sums.h"

using namespace tile;

template <int SIZE, class Terms> DEVICE void fma_product(const gate &gate, const Terms &terms) {
    const portable_gemm_args &args = terms.product();
    // Threads form a 16 x 16 grid, and each holds 4 x 4 sums in every 64 x 64 block of the tile.
    constexpr int BLOCK = 64, BLOCKS = SIZE / BLOCK;
    using Layout = QuadLayout<SIZE>;
    SHARED union {
        Panels<Layout, Layout> panels;
        float strip[BLOCK * BLOCK];
    } shared;
    // 32 neighbouring threads cover 4 x 8 of the grid, so each of their reads is one pass over the banks.
    const int row = (thread() / 64 * 4 + thread() / 8 % 4) * 4,
              col = (thread() / 32 % 2 * 8 + thread() % 8) * 4;

    GemmTiles<SIZE, SIZE>(args).for_each(gate, &shared, [&](const GemmTile &at) {
        Quad sums[BLOCKS * BLOCKS][4] = {};
        shared.panels.walk_k(terms, at, [&](const Layout &a, const Layout &b) {
#pragma unroll
            for (int k = 0; k < Layout::DEPTH; k++) {
                Quad rows[BLOCKS], cols[BLOCKS];
#pragma unroll
                for (int i = 0; i < BLOCKS; i++) {
                    rows[i] = a.quad({i * BLOCK + row, k});
                    cols[i] = b.quad({i * BLOCK + col, k});
                }
#pragma unroll
                for (int i = 0; i < BLOCKS * 4; i++)
#pragma unroll
                    for (int j = 0; j < BLOCKS; j++)
                        add_scaled(sums[i / 4 * BLOCKS + j][i % 4], rows[i / 4].values[i % 4], cols[j]);
            }
        });

        Epilogue epilogue(args.problem, at.batch, at.split);
        drain(sums, [&](int block, const Quad *quads) {
            barrier();
#pragma unroll
            for (int r = 0; r < 4; r++)
                store_shared(shared.strip + (row + r) * BLOCK + col, quads[r]);
            barrier();
            epilogue.finish_all<PORTABLE_THREADS, BLOCK>(
                shared.strip, [](int line) { return line * BLOCK; }, BLOCK, at.row + block / BLOCKS * BLOCK,
                at.col + block % BLOCKS * BLOCK, terms);
        });
    });
}
