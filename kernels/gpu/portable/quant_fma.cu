// Any quantized product, by fused multiply-adds in the order of k on values dequantized to f32.
#include "kernels/gpu/portable/quant_tiles.h"

using namespace tile;

constexpr int SIZE = QUANT_FMA_TILE, DEPTH = 16, PITCH = SIZE + 4;

DEVICE float dequantized(const quant_factor &factor, int group, int line, int k) {
    const int down = uint32_t(line) / factor.block_rows, along = uint32_t(k) / factor.block_k;
    float value = 0;
#pragma unroll 1 // for the size of load_number
    for (int part = 0; part < 3; part++) {
        const quant_view &view = part == 0 ? factor.values : part == 1 ? factor.zero : factor.scale;
        if (!view.dtype)
            continue;
        const float number = load_number(view.dtype, view.address,
                                         group * view.group_stride + (part ? down : line) * view.row_stride +
                                             (part ? along : k) * view.col_stride);
        value = part == 0 ? number : part == 1 ? value - number : value * number;
    }
    return value;
}

DEVICE void fill(float (&panels)[2][DEPTH * PITCH], const quant_gemm_problem &problem,
                 const QuantTile<SIZE> &at, int first_k) {
    constexpr int ROUNDS = SIZE * DEPTH / PORTABLE_THREADS;
#pragma unroll 1
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const bool is_b = round >= ROUNDS;
        const quant_factor &factor = is_b ? problem.b : problem.a;
        const int index = round % ROUNDS * PORTABLE_THREADS + thread();
        const bool along_k = factor.values.row_stride != 1;
        const int line = along_k ? index / DEPTH : index % SIZE, k = along_k ? index % DEPTH : index / SIZE;
        float value = 0;
        if (first_k + k < at.k_end && (is_b || line < at.rows))
            value = dequantized(factor, is_b ? at.group : 0,
                                is_b ? at.b_line(problem, line) : at.a_line(problem, line), first_k + k);
        store_shared(panels[is_b] + k * PITCH + line, value);
    }
}

// A step's sum of 8-bit products is exact in f32.
DEVICE void move_to_integers(Quad &sums, Vector &totals) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        totals.words[i] += uint32_t(int(sums.values[i]));
    sums = {};
}

DEVICE void quant_fma(const gate &gate, const quant_gemm_args &args) {
    alignas(16) SHARED union {
        float panels[2][DEPTH * PITCH];
        float strip[SIZE * SIZE];
    } shared;
    const int row = thread() / 16 * 4, col = thread() % 16 * 4;
    const bool is_exact = args.problem.out.dtype == KILN_I32;

    for_each_quant_tile<SIZE, SIZE>(gate, args, &shared, [&](const QuantTile<SIZE> &at) {
        Quad sums[4] = {};
        Vector totals[4] = {};
#pragma unroll 1
        for (int first_k = at.k_begin; first_k < at.k_end; first_k += DEPTH) {
            barrier();
            fill(shared.panels, args.problem, at, first_k);
            barrier();
            if (row >= at.rows)
                continue;
#pragma unroll 4
            for (int k = 0; k < DEPTH; k++) {
                const Quad a = load_shared<Quad>(shared.panels[0] + k * PITCH + row);
                const Quad b = load_shared<Quad>(shared.panels[1] + k * PITCH + col);
#pragma unroll
                for (int r = 0; r < 4; r++)
                    add_scaled(sums[r], a.values[r], b);
            }
#pragma unroll
            for (int r = 0; r < 4; r++)
                if (is_exact)
                    move_to_integers(sums[r], totals[r]);
        }
        barrier();
#pragma unroll
        for (int r = 0; r < 4; r++)
            store_shared(shared.strip + (row + r) * SIZE + col, is_exact ? as<Quad>(totals[r]) : sums[r]);
        barrier();
        at.finish(
            args,
            [&](int line, int across) { return load_shared<Quad>(shared.strip + line * SIZE + across); }, 0,
            SIZE);
    });
}

QUANT_KERNEL(dequantized_64x64, 2, quant_fma)
