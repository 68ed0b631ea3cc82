// 16-bit GEMM for few rows, at the speed of reading b: both operands go from memory straight to the matrix
// cores. Waves take turns along k and their sums are added in wave order, whatever the tile size, so a row's
// bits do not depend on the other rows.
#include "kernels/gpu/portable/lines.h"
#include "kernels/gpu/portable/sums.h"

using namespace tile;

using HalfLines = Lines<sizeof(uint16_t)>;

template <bool INSIDE> DEVICE Slab load_slab(const HalfLines &lines, int block, int left, int index) {
    Slab slab;
#pragma unroll
    for (int i = 0; i < SLAB_VECTORS; i++)
        slab.vectors[i] = lines.load<INSIDE>(16 * block + slab_row(i), left, index * SLAB_K + slab_k(i));
    return slab;
}

// Loads every slab before the first product waits for one.
template <kiln_dtype D, int SLABS, bool INSIDE, int DOWN, int ACROSS>
DEVICE void multiply_slabs(Sums (&sums)[DOWN][ACROSS], const HalfLines &a, const HalfLines &b, int left) {
    Slab cols[SLABS][ACROSS], rows[SLABS][DOWN];
#pragma unroll
    for (int s = 0; s < SLABS * ACROSS; s++)
        cols[s / ACROSS][s % ACROSS] = load_slab<INSIDE>(b, s % ACROSS, left, s / ACROSS);
#pragma unroll
    for (int s = 0; s < SLABS * DOWN; s++)
        rows[s / DOWN][s % DOWN] = load_slab<INSIDE>(a, s % DOWN, left, s / DOWN);
    issue_loads();
#pragma unroll
    for (int s = 0; s < SLABS * DOWN; s++)
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            multiply<D>(sums[s % DOWN][j], rows[s / DOWN][s % DOWN], cols[s / DOWN][j]);
}

// A lane has registers for IN_FLIGHT vectors on their way.
template <kiln_dtype D, int ROWS, int COLS, int IN_FLIGHT>
DEVICE void gemm_skinny(const gate &gate, const portable_gemm_args &args) {
    constexpr int WAVES = PORTABLE_THREADS / WAVE, DOWN = ROWS / 16, ACROSS = COLS / 16;
    constexpr int TURN = 4; // slabs that a wave takes in a row
    constexpr int ROOM = IN_FLIGHT / ((DOWN + ACROSS) * SLAB_VECTORS), AHEAD = ROOM < TURN ? ROOM : TURN;
    static_assert(TURN % AHEAD == 0, "a turn is whole rounds of loads");
    alignas(16) SHARED float partials[WAVES][sums_offset<COLS>(16)];
    const gemm_problem &problem = args.problem;

    GemmTiles<ROWS, COLS> tiles(args);
    tiles.prefetch_b();
    tiles.for_each(gate, partials, [&](const GemmTile &at) {
        const auto a = HalfLines::of_a(problem, at), b = HalfLines::of_b(problem, at);
        Sums sums[DOWN][ACROSS] = {};
        int left = at.k_end - at.k_begin - wave() * TURN * SLAB_K;
#pragma unroll 1
        for (; left >= TURN * SLAB_K; left -= WAVES * TURN * SLAB_K)
#pragma unroll 1
            for (int slab = 0; slab < TURN; slab += AHEAD)
                multiply_slabs<D, AHEAD, true>(sums, a, b, left - slab * SLAB_K);
#pragma unroll 1
        for (; left > 0; left -= SLAB_K)
            multiply_slabs<D, 1, false>(sums, a, b, left);

        Epilogue epilogue(problem, at.batch, at.split);
        const int quad = opaque(thread()), row = quad / (COLS / 4), col = quad % (COLS / 4) * 4;
        drain(sums, [&](int strip, const Sums *blocks) {
            if (strip > 0)
                barrier();
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                store_sums<COLS>(partials[wave()] + 16 * j, blocks[j]);
            barrier();
            if (row >= 16)
                return;
            Quad total = {};
#pragma unroll
            for (int w = 0; w < WAVES; w++)
                add_scaled(total, 1, load_shared<Quad>(partials[w] + sums_offset<COLS>(row) + col));
            epilogue.finish(at.row + 16 * strip + row, at.col + col, total);
        });
    });
}

GEMM_KERNEL(skinny_16x16_f16, 2, gemm_skinny<KILN_F16, 16, 16, 16>)
GEMM_KERNEL(skinny_16x16_bf16, 2, gemm_skinny<KILN_BF16, 16, 16, 16>)
GEMM_KERNEL(skinny_32x32_f16, 2, gemm_skinny<KILN_F16, 32, 32, 16>)
GEMM_KERNEL(skinny_32x32_bf16, 2, gemm_skinny<KILN_BF16, 32, 32, 16>)
GEMM_KERNEL(skinny_64x32_f16, 1, gemm_skinny<KILN_F16, 64, 32, 24>)
GEMM_KERNEL(skinny_64x32_bf16, 1, gemm_skinny<KILN_BF16, 64, 32, 24>)
