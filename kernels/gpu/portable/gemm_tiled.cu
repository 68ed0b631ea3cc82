// 16-bit GEMM on matrix cores, for any shape and strides. The order of summation is the same for every tile
// size.
#include "kernels/gpu/portable/panel.h"

using namespace tile;

DEVICE Slab load_slab(const uint16_t *lines) {
    Slab slab;
#pragma unroll
    for (int i = 0; i < SLAB_VECTORS; i++)
        slab.vectors[i] = *reinterpret_cast<const Vector *>(lines + slab_row(i) * SLAB_PITCH + slab_k(i));
    return slab;
}

template <kiln_dtype D, int ROWS, int COLS>
DEVICE void gemm_tiled(const gate &gate, const portable_gemm_args &args) {
    constexpr int WAVES_DOWN = 2, WAVES_ACROSS = PORTABLE_THREADS / WAVE / WAVES_DOWN;
    constexpr int DOWN = ROWS / 16 / WAVES_DOWN, ACROSS = COLS / 16 / WAVES_ACROSS; // a wave's 16 x 16 blocks
    constexpr int STRIP_ROWS = WAVES_DOWN * 16, STRIP_PITCH = COLS + 8;
    SHARED union alignas(16) {
        struct {
            uint16_t a[ROWS * SLAB_PITCH], b[COLS * SLAB_PITCH];
        } panels[2];
        float strip[STRIP_ROWS * STRIP_PITCH];
    } shared;
    const int wave_row = wave() / WAVES_ACROSS * 16, wave_col = wave() % WAVES_ACROSS * ACROSS * 16;

    GemmTiles<ROWS, COLS>(args).for_each(gate, [&](const GemmTile &at) {
        auto a = Panel<uint16_t, ROWS, SLAB_K>::of_a(args, at);
        auto b = Panel<uint16_t, COLS, SLAB_K>::of_b(args, at);
        Sums sums[DOWN][ACROSS] = {};
        auto stash = [&](int buffer) {
            a.template stash<SLAB_PITCH, 1>(shared.panels[buffer].a);
            b.template stash<SLAB_PITCH, 1>(shared.panels[buffer].b);
        };
        walk_k<SLAB_K>(at, a, b, stash, [&](int buffer) {
            Slab cols[ACROSS];
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                cols[j] = load_slab(shared.panels[buffer].b + (wave_col + 16 * j) * SLAB_PITCH);
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
                Slab rows = load_slab(shared.panels[buffer].a + (i * STRIP_ROWS + wave_row) * SLAB_PITCH);
#pragma unroll
                for (int j = 0; j < ACROSS; j++)
                    multiply<D>(sums[i][j], rows, cols[j]);
            }
        });

        Epilogue epilogue(args.problem, at.batch, at.split);
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            barrier();
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
#pragma unroll
                for (int s = 0; s < SUMS; s++)
                    shared.strip[(wave_row + sum_row(s)) * STRIP_PITCH + wave_col + 16 * j + sum_col(s)] =
                        sums[i][j].values[s];
            barrier();
            epilogue.finish_all<PORTABLE_THREADS, COLS, STRIP_PITCH>(shared.strip, STRIP_ROWS,
                                                                     at.row + i * STRIP_ROWS, at.col);
        }
    });
}

GEMM_KERNEL(tiled_128x128_f16, 2, gemm_tiled<KILN_F16, 128, 128>)
GEMM_KERNEL(tiled_128x128_bf16, 2, gemm_tiled<KILN_BF16, 128, 128>)
GEMM_KERNEL(tiled_64x64_f16, 2, gemm_tiled<KILN_F16, 64, 64>)
GEMM_KERNEL(tiled_64x64_bf16, 2, gemm_tiled<KILN_BF16, 64, 64>)
