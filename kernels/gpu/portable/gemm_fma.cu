// f32 GEMM by fused multiply-adds in the order of k, for any shape and strides.
#include "kernels/gpu/portable/panel.h"

using namespace tile;

template <int SIZE> DEVICE void gemm_fma(const gate &gate, const portable_gemm_args &args) {
    // Threads form a 16 x 16 grid, and each holds 4 x 4 sums in every 64 x 64 block of the tile.
    constexpr int BLOCK = 64, BLOCKS = SIZE / BLOCK, DEPTH = 1024 / SIZE, PITCH = SIZE + 4,
                  STRIP_PITCH = BLOCK;
    SHARED union alignas(16) {
        struct {
            uint32_t a[DEPTH * PITCH], b[DEPTH * PITCH];
        } panels[2];
        float strip[BLOCK * STRIP_PITCH];
    } shared;
    // 32 neighbouring threads cover 4 x 8 of the grid, so each of their reads is one pass over the banks.
    const int row = (thread() / 64 * 4 + thread() / 8 % 4) * 4,
              col = (thread() / 32 % 2 * 8 + thread() % 8) * 4;

    GemmTiles<SIZE, SIZE>(args).for_each(gate, [&](const GemmTile &at) {
        auto a = Panel<uint32_t, SIZE, DEPTH>::of_a(args, at);
        auto b = Panel<uint32_t, SIZE, DEPTH>::of_b(args, at);
        Quad sums[BLOCKS][BLOCKS][4] = {};
        auto stash = [&](int buffer) {
            a.template stash<1, PITCH>(shared.panels[buffer].a);
            b.template stash<1, PITCH>(shared.panels[buffer].b);
        };
        walk_k<DEPTH>(at, a, b, stash, [&](int buffer) {
#pragma unroll
            for (int k = 0; k < DEPTH; k++) {
                Quad rows[BLOCKS], cols[BLOCKS];
#pragma unroll
                for (int i = 0; i < BLOCKS; i++) {
                    rows[i] = *reinterpret_cast<const Quad *>(shared.panels[buffer].a + k * PITCH +
                                                              i * BLOCK + row);
                    cols[i] = *reinterpret_cast<const Quad *>(shared.panels[buffer].b + k * PITCH +
                                                              i * BLOCK + col);
                }
#pragma unroll
                for (int i = 0; i < BLOCKS * 4; i++)
#pragma unroll
                    for (int j = 0; j < BLOCKS; j++)
                        add_scaled(sums[i / 4][j][i % 4], rows[i / 4].values[i % 4], cols[j]);
            }
        });

        Epilogue epilogue(args.problem, at.batch, at.split);
#pragma unroll
        for (int block = 0; block < BLOCKS * BLOCKS; block++) {
            int i = block / BLOCKS, j = block % BLOCKS;
            barrier();
#pragma unroll
            for (int r = 0; r < 4; r++)
                *reinterpret_cast<Quad *>(shared.strip + (row + r) * STRIP_PITCH + col) = sums[i][j][r];
            barrier();
            epilogue.finish_all<PORTABLE_THREADS, BLOCK, STRIP_PITCH>(shared.strip, BLOCK, at.row + i * BLOCK,
                                                                      at.col + j * BLOCK);
        }
    });
}

GEMM_KERNEL(fma_128x128_f32, 1, gemm_fma<128>)
GEMM_KERNEL(fma_64x64_f32, 2, gemm_fma<64>)
