// 16-bit GEMM for few rows, at the speed of reading b: both operands go from memory straight to the matrix
// cores. Waves take turns along k and their sums are added in wave order, whatever the tile size, so a row's
// bits do not depend on the other rows.
#include "kernels/gpu/portable/gemm_tiles.h"

using namespace tile;

// 16 lines from `first_line` on, contiguous along k. Nothing past `lines` or `k_end` is read.
DEVICE Slab load_slab(uint64_t base, int64_t line_stride, int first_line, int lines, int k, int k_end) {
    Slab slab = {};
#pragma unroll
    for (int i = 0; i < SLAB_VECTORS; i++) {
        int line = first_line + slab_row(i);
        if (line < lines && k + slab_k(i) < k_end)
            slab.vectors[i] = load<Vector>(base + (line * line_stride + k + slab_k(i)) * sizeof(uint16_t));
    }
    return slab;
}

template <kiln_dtype D, int ROWS, int COLS>
DEVICE void gemm_skinny(const gate &gate, const portable_gemm_args &args) {
    constexpr int WAVES = PORTABLE_THREADS / WAVE, DOWN = ROWS / 16, ACROSS = COLS / 16;
    constexpr int TURN = 4;                              // slabs that a wave takes in a row
    constexpr int AHEAD = DOWN * ACROSS == 4 ? 2 : TURN; // how many of them its registers hold at once
    constexpr int PITCH = COLS + 4;
    alignas(16) SHARED float partials[WAVES][16 * PITCH];
    const gemm_problem &problem = args.problem;

    GemmTiles<ROWS, COLS> tiles(args);
    tiles.prefetch_b();
    tiles.for_each(gate, [&](const GemmTile &at) {
        Sums sums[DOWN][ACROSS] = {};
        auto multiply_slabs = [&](int k) {
            Slab cols[AHEAD][ACROSS];
#pragma unroll
            for (int s = 0; s < AHEAD * ACROSS; s++)
                cols[s / ACROSS][s % ACROSS] = load_slab(at.b, problem.b.col_stride, at.col + s % ACROSS * 16,
                                                         problem.n, k + s / ACROSS * SLAB_K, at.k_end);
#pragma unroll
            for (int s = 0; s < AHEAD * DOWN; s++) {
                Slab rows = load_slab(at.a, problem.a.row_stride, at.row + s % DOWN * 16, problem.m,
                                      k + s / DOWN * SLAB_K, at.k_end);
#pragma unroll
                for (int j = 0; j < ACROSS; j++)
                    multiply<D>(sums[s % DOWN][j], rows, cols[s / DOWN][j]);
            }
        };
#pragma unroll 1
        for (int k = at.k_begin + wave() * TURN * SLAB_K; k < at.k_end; k += WAVES * TURN * SLAB_K)
#pragma unroll 1
            for (int slab = 0; slab < TURN; slab += AHEAD)
                multiply_slabs(k + slab * SLAB_K);

        Epilogue epilogue(problem, at.batch, at.split);
        const int row = thread() / (COLS / 4), col = thread() % (COLS / 4) * 4;
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            if (i > 0)
                barrier();
#pragma unroll
            for (int s = 0; s < ACROSS * SUMS; s++)
                partials[wave()][sum_row(s % SUMS) * PITCH + s / SUMS * 16 + sum_col(s % SUMS)] =
                    sums[i][s / SUMS].values[s % SUMS];
            barrier();
            if (row < 16) {
                Quad total = {};
#pragma unroll
                for (int w = 0; w < WAVES; w++)
                    add_scaled(total, 1, *reinterpret_cast<const Quad *>(partials[w] + row * PITCH + col));
                epilogue.finish(at.row + 16 * i + row, at.col + col, total);
            }
        }
    });
}

GEMM_KERNEL(skinny_16x16_f16, 2, gemm_skinny<KILN_F16, 16, 16>)
GEMM_KERNEL(skinny_16x16_bf16, 2, gemm_skinny<KILN_BF16, 16, 16>)
GEMM_KERNEL(skinny_32x32_f16, 2, gemm_skinny<KILN_F16, 32, 32>)
GEMM_KERNEL(skinny_32x32_bf16, 2, gemm_skinny<KILN_BF16, 32, 32>)
GEMM_KERNEL(skinny_64x32_f16, 1, gemm_skinny<KILN_F16, 64, 32>)
GEMM_KERNEL(skinny_64x32_bf16, 1, gemm_skinny<KILN_BF16, 64, 32>)
