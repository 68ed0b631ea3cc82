// GEMM for few rows without matrix cores. A wave's lanes take turns along k and are added in a fixed tree, so
// a row's bits do not depend on the other rows.
#include "kernels/gpu/portable/gemm_tiles.h"

using namespace tile;

DEVICE float add_products(float sum, Quad a, Quad b) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum = __builtin_fmaf(a.values[i], b.values[i], sum);
    return sum;
}

DEVICE float sum_over_wave(float value) {
#pragma unroll
    for (int lanes = WAVE / 2; lanes > 0; lanes /= 2)
        value += shuffle_xor(value, lanes);
    return value;
}

template <int ROWS> DEVICE void gemm_dot(const gate &gate, const portable_gemm_args &args) {
    constexpr int COLS = DOT_TILE_COLS / (PORTABLE_THREADS / WAVE); // of one wave
    constexpr int WIDTH = 4, AHEAD = ROWS > 1 ? 2 : 4;
    alignas(16) SHARED float totals[ROWS * DOT_TILE_COLS];
    const gemm_problem &problem = args.problem;

    GemmTiles<ROWS, DOT_TILE_COLS> tiles(args);
    tiles.prefetch_b();
    tiles.for_each(gate, [&](const GemmTile &at) {
        // Lines past the edge repeat the last one: their sums are never stored.
        auto load_line = [&](uint64_t base, int64_t stride, int line, int lines, int k) {
            return k < at.k_end ? load<Quad>(base + (tile::min(line, lines - 1) * stride + k) * sizeof(float))
                                : Quad{};
        };
        float sums[ROWS][COLS] = {};
#pragma unroll 1
        for (int k = at.k_begin + lane() * WIDTH; k < at.k_end; k += AHEAD * WAVE * WIDTH) {
            Quad cols[AHEAD][COLS];
#pragma unroll
            for (int s = 0; s < AHEAD * COLS; s++)
                cols[s / COLS][s % COLS] =
                    load_line(at.b, problem.b.col_stride, at.col + wave() * COLS + s % COLS, problem.n,
                              k + s / COLS * WAVE * WIDTH);
#pragma unroll
            for (int s = 0; s < AHEAD * ROWS; s++) {
                Quad row = load_line(at.a, problem.a.row_stride, at.row + s % ROWS, problem.m,
                                     k + s / ROWS * WAVE * WIDTH);
#pragma unroll
                for (int j = 0; j < COLS; j++)
                    sums[s % ROWS][j] = add_products(sums[s % ROWS][j], row, cols[s / ROWS][j]);
            }
        }
#pragma unroll
        for (int s = 0; s < ROWS * COLS; s++) {
            float total = sum_over_wave(sums[s / COLS][s % COLS]);
            if (lane() == 0)
                totals[s / COLS * DOT_TILE_COLS + wave() * COLS + s % COLS] = total;
        }
        barrier();
        Epilogue(problem, at.batch, at.split)
            .finish_all<PORTABLE_THREADS, DOT_TILE_COLS, DOT_TILE_COLS>(totals, ROWS, at.row, at.col);
    });
}

GEMM_KERNEL(dot_1_f32, 2, gemm_dot<1>)
GEMM_KERNEL(dot_8_f32, 2, gemm_dot<8>)
