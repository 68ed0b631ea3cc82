// Quantized products on matrix cores. Weights go from memory to the registers of the one wave that needs
// them. The order of summation is the same for every tile size.
#include "kernels/gpu/portable/quant_sums.h"
#include "kernels/gpu/portable/sums.h"

template <int ROWS, bool NATIVE> struct Staged {
    typename Activations<ROWS, NATIVE>::Panel a;
    ScaleTable<ROWS> scales;
};

// With short grains it goes part by part; otherwise the first part stands for the whole step.
template <int ROWS, bool NATIVE>
DEVICE void multiply_step(const quant_steps &steps, const Staged<ROWS, NATIVE> &staged, Slab (&codes)[ACROSS],
                          int k, int k_end, TileSums<ROWS, NATIVE> &sums) {
    const int last = tile::min(k + steps.depth, k_end);
    int part = 0;
#pragma unroll 1
    do {
        const float *zeros = staged.scales.b[1][part];
        if constexpr (NATIVE) {
            sums.multiply_native(staged.a, part, codes);
        } else {
            if (ROWS == QUANT_FEW_ROWS && steps.tasks & INT4_STEPS_F16)
                sums.template multiply_int4<KILN_F16>(staged.a, codes, zeros);
            if (ROWS == QUANT_FEW_ROWS && steps.tasks & INT4_STEPS_BF16)
                sums.template multiply_int4<KILN_BF16>(staged.a, codes, zeros);
#pragma unroll 1
            for (int slab = part; slab < part + steps.single_slabs; slab++)
                sums.multiply_widened(staged.a, slab, codes, zeros);
        }
        k += steps.has_short_grains ? int{QUANT_PART} : steps.depth;
        const bool ends_grain = block_at(steps.grain, k) * steps.grain.parts * QUANT_PART == k || k >= k_end;
        if (ends_grain && !(NATIVE && steps.tasks & KEEP_INTEGERS))
            sums.end_grain(staged.scales, part);
        part++;
    } while (k < last);
}

template <int ROWS, bool NATIVE>
DEVICE void walk_k(const quant_gemm_args &args, const quant_steps &steps, const MatrixTile &at,
                   Staged<ROWS, NATIVE> &staged, TileSums<ROWS, NATIVE> &sums) {
    Activations<ROWS, NATIVE> a(args.problem, steps, at);
    Weights b(args.problem, steps, at);
    Scales<ROWS> scales(args, at, staged.scales);
    auto fetch = [&](int k) {
        b.fetch(k);
        a.fetch(k);
        scales.fetch(k);
    };

    fetch(at.k_begin);
#pragma unroll 1
    for (int k = at.k_begin; k < at.k_end; k += steps.depth) {
        b.gather(k);
        if (k + steps.depth > at.k_end) {
            a.trim(k);
            b.trim(k);
        }
        barrier();
        a.stash(staged.a);
        if (!NATIVE && steps.tasks & ZERO_FROM_SUMS)
            a.sum_rows(staged.a, steps.tasks & MULTIPLY_F16);
        scales.stash();
        Slab codes[ACROSS];
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            codes[j] = b.held[j];
        if (k + steps.depth < at.k_end)
            fetch(k + steps.depth);
        barrier();
        multiply_step(steps, staged, codes, k, at.k_end, sums);
    }
    if (NATIVE && steps.tasks & KEEP_INTEGERS)
        sums.keep_sums();
}

template <int ROWS, bool NATIVE> DEVICE void quant_matrix(const gate &gate, const quant_gemm_args &args) {
    constexpr int COLS = QUANT_TILE_COLS;
    SHARED union {
        Staged<ROWS, NATIVE> staged;
        float strip[sums_offset<COLS>(16)];
    } shared;
    for_each_quant_tile<ROWS, COLS>(gate, args, &shared, [&](const MatrixTile &at) {
        const quant_gemm_args &for_loop = read_again(args);
        const quant_steps steps = for_loop.steps;
        TileSums<ROWS, NATIVE> sums(steps);
        if (at.k_begin < at.k_end)
            walk_k(for_loop, steps, at, shared.staged, sums);
        drain(sums.totals, [&](int strip, const Sums *blocks) {
            if (16 * strip >= at.rows)
                return;
            barrier();
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                store_sums<COLS>(shared.strip + first_col_of_wave() + 16 * j, blocks[j]);
            barrier();
            at.finish(
                read_again(args),
                [&](int row, int col) {
                    return load_shared<Quad>(shared.strip + sums_offset<COLS>(row) + col);
                },
                16 * strip, 16);
        });
    });
}

QUANT_KERNEL(widened_16x128, 2, quant_matrix<16, false>)
QUANT_KERNEL(widened_64x128, WAVE / 32, quant_matrix<64, false>)
QUANT_KERNEL(native_16x128, 2, quant_matrix<16, true>)
QUANT_KERNEL(native_64x128, WAVE / 32, quant_matrix<64, true>)
