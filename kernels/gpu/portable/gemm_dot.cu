// GEMM for few rows without matrix cores, on packed dot instructions where the target has them. A wave's
// lanes take turns along k and are added in a fixed tree, so a row's bits do not depend on the other rows.
#include "kernels/gpu/portable/lines.h"

using namespace tile;

constexpr int COLS = DOT_TILE_COLS / (PORTABLE_THREADS / WAVE); // of one wave

template <kiln_dtype D> DEVICE float add_products(float sum, Vector a, Vector b) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (D == KILN_F32)
            sum = __builtin_fmaf(__builtin_bit_cast(float, a.words[i]), __builtin_bit_cast(float, b.words[i]),
                                 sum);
        else
            sum = dot2<D>(sum, a.words[i], b.words[i]);
    }
    return sum;
}

// Takes STEPS vectors from each line, and loads them all before the first product waits for one.
template <kiln_dtype D, int ROWS, int STEPS, int SIZE>
DEVICE void add_steps(float *sums, const Lines<SIZE> &a, const Lines<SIZE> &b, int first_col, int left) {
    auto k_of = [](int step) { return (step * WAVE + lane()) * int(sizeof(Vector) / SIZE); };
    Vector cols[STEPS][COLS], rows[STEPS][ROWS];
#pragma unroll
    for (int s = 0; s < STEPS * COLS; s++)
        cols[s / COLS][s % COLS] = b.template load<true>(first_col + s % COLS, left, k_of(s / COLS));
#pragma unroll
    for (int s = 0; s < STEPS * ROWS; s++)
        rows[s / ROWS][s % ROWS] = a.template load<true>(s % ROWS, left, k_of(s / ROWS));
    issue_loads();
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int s = 0; s < ROWS * COLS; s++)
            sums[s] = add_products<D>(sums[s], rows[step][s / COLS], cols[step][s % COLS]);
}

// Adds each of COUNT values over the wave, and returns the total of value lane / (WAVE / COUNT). Two lanes
// share out what they both hold, so the exchanges halve at each level; the tree is the same for every COUNT.
template <int COUNT, int LANES = WAVE / 2> DEVICE float sum_over_wave(const float *values) {
    if constexpr (LANES == 0) {
        return values[0];
    } else {
        constexpr int KEPT = (COUNT + 1) / 2;
        const bool upper = lane() & LANES;
        float kept[KEPT];
#pragma unroll
        for (int i = 0; i < KEPT; i++) {
            const float low = values[i], high = values[i + COUNT / 2];
            kept[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, LANES);
        }
        return sum_over_wave<KEPT, LANES / 2>(kept);
    }
}

template <kiln_dtype D, int ROWS> DEVICE void gemm_dot(const gate &gate, const portable_gemm_args &args) {
    constexpr int SIZE = D == KILN_F32 ? 4 : 2, STEP = WAVE * sizeof(Vector) / SIZE;
    constexpr int AHEAD = (ROWS > 1 ? 4 : 8) / COLS, SHARERS = WAVE / (ROWS * COLS);
    alignas(16) SHARED float totals[ROWS * DOT_TILE_COLS];
    const gemm_problem &problem = args.problem;
    const int first_col = wave() * COLS;

    GemmTiles<ROWS, DOT_TILE_COLS> tiles(args);
    tiles.prefetch_b();
    tiles.for_each(gate, totals, [&](const GemmTile &at) {
        const auto a = Lines<SIZE>::of_a(problem, at), b = Lines<SIZE>::of_b(problem, at);
        float sums[ROWS * COLS] = {};
        int left = at.k_end - at.k_begin;
#pragma unroll 1
        for (; left >= AHEAD * STEP; left -= AHEAD * STEP)
            add_steps<D, ROWS, AHEAD>(sums, a, b, first_col, left);
#pragma unroll 1
        for (; left > 0; left -= STEP)
            if (lane() * (STEP / WAVE) < left)
                add_steps<D, ROWS, 1>(sums, a, b, first_col, left);

        const float total = sum_over_wave<ROWS * COLS>(sums);
        const int index = lane() / SHARERS;
        if (lane() % SHARERS == 0)
            store_shared(totals + index / COLS * DOT_TILE_COLS + first_col + index % COLS, total);
        barrier();
        Epilogue(problem, at.batch, at.split)
            .finish_all<PORTABLE_THREADS, DOT_TILE_COLS>(
                totals, [](int row) { return row * DOT_TILE_COLS; }, ROWS, at.row, at.col);
    });
}

GEMM_KERNEL(dot_1_f32, 2, gemm_dot<KILN_F32, 1>)
GEMM_KERNEL(dot_1_f16, 2, gemm_dot<KILN_F16, 1>)
GEMM_KERNEL(dot_1_bf16, 2, gemm_dot<KILN_BF16, 1>)
GEMM_KERNEL(dot_8_f32, 2, gemm_dot<KILN_F32, 8>)
GEMM_KERNEL(dot_8_f16, 2, gemm_dot<KILN_F16, 8>)
GEMM_KERNEL(dot_8_bf16, 2, gemm_dot<KILN_BF16, 8>)
