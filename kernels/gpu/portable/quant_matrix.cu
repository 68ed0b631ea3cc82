// Quantized products on matrix cores. Weights go from memory to the registers of the one wave that needs
// them. The cores multiply exact codes, and at the end of each grain those sums are scaled in f32 and added
// to the totals. The order of summation is the same for every tile size.
#include "kernels/gpu/portable/quant_operands.h"
#include "kernels/gpu/portable/sums.h"

using namespace tile;

template <int ROWS, bool NATIVE> class TileSums {
  public:
    static constexpr int DOWN = ROWS / 16;
    using Panel = typename Activations<ROWS, NATIVE>::Panel;

    Sums totals[DOWN][ACROSS] = {};

    DEVICE explicit TileSums(const quant_gemm_args &args) : args(args), problem(args.problem) {
    }

    // Uses up the front of `codes`.
    DEVICE void multiply_widened(const Panel &panel, int slab, Slab (&codes)[ACROSS], const float *zeros) {
        Slab cols[ACROSS];
        widen_front(codes, cols, zeros);
        if (problem.a.values.dtype == KILN_F16)
            multiply_halves<KILN_F16>(panel, slab, cols);
        else
            multiply_halves<KILN_BF16>(panel, slab, cols);
        if (args.zero_use == ZERO_FROM_SUMS)
            update([&](float sum, int i, int j, int s) {
                return sum - load_shared<float>(zeros + first_col(j) + sum_col(s)) *
                                 load_shared<float>(panel.row_sums[slab] + 16 * i + sum_row(s));
            });
    }

    // With short grains, one part of the slab at a time: the lanes that hold the other give zeros.
    DEVICE void multiply_native(const Panel &panel, int part, const Slab (&codes)[ACROSS]) {
        Slab rows[DOWN], cols[ACROSS];
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            rows[i] = panel.slab(0, 16 * i);
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            cols[j] = codes[j];
        if (args.has_short_grains) {
            keep_part(rows, part);
            keep_part(cols, part);
        }
        with_native_pair([&](auto a, auto b) {
#pragma unroll
            for (int s = 0; s < DOWN * ACROSS; s++)
                multiply_bytes<decltype(a)::IS, decltype(b)::IS>(sums[s / ACROSS][s % ACROSS],
                                                                 rows[s / ACROSS], cols[s % ACROSS]);
        });
    }

    DEVICE void end_grain(const ScaleTable<ROWS> &table, int part) {
        if (NATIVE && problem.out.dtype == KILN_I32) // which has one grain
            return for_each_sum([&](int i, int j, int s) { totals[i][j].values[s] = sums[i][j].values[s]; });
        if (NATIVE && problem.b.values.dtype == KILN_I8)
            update([&](float sum, int, int, int) { return float(as<int>(sum)); });
        if (problem.a.scale.dtype)
            update([&](float sum, int i, int, int s) {
                return sum * load_shared<float>(table.a[part] + 16 * i + sum_row(s));
            });
        update([&](float sum, int i, int j, int s) {
            const float scale = load_shared<float>(table.b[part] + first_col(j) + sum_col(s));
            totals[i][j].values[s] = __builtin_fmaf(sum, scale, totals[i][j].values[s]);
            return 0.0F;
        });
    }

  private:
    template <class Work> static DEVICE void for_each_sum(Work work) {
#pragma unroll
        for (int s = 0; s < DOWN * ACROSS * SUMS; s++)
            work(s / SUMS / ACROSS, s / SUMS % ACROSS, s % SUMS);
    }

    template <class Function> DEVICE void update(Function function) {
        for_each_sum(
            [&](int i, int j, int s) { sums[i][j].values[s] = function(sums[i][j].values[s], i, j, s); });
    }

    // Every code is exact in f16, where a zero is cheap to subtract on every target.
    DEVICE void widen_front(Slab (&codes)[ACROSS], Slab (&cols)[ACROSS], const float *zeros) const {
        const kiln_dtype dtype = problem.b.values.dtype;
        auto each = [&](auto work) {
            Weights<NATIVE>::for_each_vector(
                [&](int j, int i) { work(codes[j].vectors[i].words, cols[j].vectors[i], j, i); });
        };
        if (bits_of(dtype) == 16)
            return each([&](const uint32_t *words, Vector &col, int, int) {
                col = {{words[0], words[1], words[2], words[3]}};
            });
        if (is_4_bit(dtype))
            with_4_bit(dtype, [&](auto q) {
                each([&](uint32_t *words, Vector &col, int, int) {
                    col = widen_nibbles<decltype(q)::IS, KILN_F16>(words[0]);
                    words[0] = words[1], words[1] = words[2], words[2] = words[3];
                });
            });
        else
            with_8_bit(dtype, [&](auto q) {
                each([&](uint32_t *words, Vector &col, int, int) {
                    col = widen_eight_bytes<KILN_F16>(decltype(q)::IS, {{words[0], words[1]}});
                    words[0] = words[2], words[1] = words[3];
                });
            });
        if (args.zero_use == ZERO_FROM_CODES)
            each([&](const uint32_t *, Vector &col, int j, int i) {
                const float zero = load_shared<float>(zeros + first_col(j) + slab_row(i));
#pragma unroll
                for (uint32_t &pair : col.words)
                    pair = add2<KILN_F16>(pair, narrow<KILN_F16>(-zero, -zero));
            });
        if (problem.a.values.dtype == KILN_BF16)
            each([&](const uint32_t *, Vector &col, int, int) {
#pragma unroll
                for (uint32_t &pair : col.words)
                    pair = exact_bf16_pair(pair);
            });
    }

    template <kiln_dtype D>
    DEVICE void multiply_halves(const Panel &panel, int slab, const Slab (&cols)[ACROSS]) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const Slab rows = panel.slab(slab, 16 * i);
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                multiply<D>(sums[i][j], rows, cols[j]);
        }
    }

    template <int COUNT> static DEVICE void keep_part(Slab (&slabs)[COUNT], int part) {
#pragma unroll
        for (int w = 0; w < COUNT * SLAB_VECTORS * 4; w++) {
            const int vector = w / 4 % SLAB_VECTORS;
            slabs[w / 4 / SLAB_VECTORS].vectors[vector].words[w % 4] &= slab_k(vector) / 16 == part ? ~0U : 0;
        }
    }

    template <class Work> DEVICE void with_native_pair(Work work) const {
        const kiln_dtype a = problem.a.values.dtype, b = problem.b.values.dtype;
        if constexpr (NATIVE_E4M3 != KILN_DTYPE_NONE) {
            const Dtype<NATIVE_E4M3> e4m3;
            const Dtype<NATIVE_E5M2> e5m2;
            if (a == NATIVE_E4M3)
                return b == NATIVE_E4M3 ? work(e4m3, e4m3) : work(e4m3, e5m2);
            if (a == NATIVE_E5M2)
                return b == NATIVE_E4M3 ? work(e5m2, e4m3) : work(e5m2, e5m2);
        }
        work(Dtype<KILN_I8>(), Dtype<KILN_I8>());
    }

    const quant_gemm_args &args;
    const quant_gemm_problem &problem;
    Sums sums[DOWN][ACROSS] = {}; // of this grain
};

template <int ROWS, bool NATIVE> struct Staged {
    typename Activations<ROWS, NATIVE>::Panel a;
    ScaleTable<ROWS> scales;
};

template <int ROWS, bool NATIVE>
DEVICE void walk_k(const quant_gemm_args &args, const MatrixTile &at, Staged<ROWS, NATIVE> &staged,
                   TileSums<ROWS, NATIVE> &sums) {
    const StepShape<NATIVE> shape(args);
    Activations<ROWS, NATIVE> a(args.problem, at, shape);
    Weights<NATIVE> b(args, at, shape);
    Scales<ROWS> scales(args, at);
    auto ends_grain = [&](int k) {
        return k >= at.k_end || k / QUANT_PART / args.grain * args.grain.parts == k / QUANT_PART;
    };
    auto scaled_parts = [&](int k) {
        if (args.has_short_grains)
            return divide_up<int>(tile::min(shape.depth, at.k_end - k), QUANT_PART);
        return int(args.zero_use != ZERO_ABSENT || ends_grain(k + shape.depth));
    };
    auto fetch = [&](int k) {
        b.fetch(k);
        a.fetch(k);
        scales.fetch(k, scaled_parts(k));
    };

    fetch(at.k_begin);
#pragma unroll 1
    for (int k = at.k_begin; k < at.k_end; k += shape.depth) {
        const bool is_partial = k + shape.depth > at.k_end;
        Slab codes[ACROSS];
        barrier();
        b.take(codes, k, is_partial);
        a.stash(staged.a, k, is_partial);
        if (!NATIVE && args.zero_use == ZERO_FROM_SUMS)
            a.sum_rows(staged.a, args.problem.a.values.dtype);
        scales.stash(staged.scales, scaled_parts(k));
        barrier();
        if (k + shape.depth < at.k_end)
            fetch(k + shape.depth);
        const int rounds = args.has_short_grains ? scaled_parts(k) : shape.slabs;
#pragma unroll 1
        for (int round = 0; round < rounds; round++) {
            const int part = args.has_short_grains ? round : 0;
            if constexpr (NATIVE)
                sums.multiply_native(staged.a, part, codes);
            else
                sums.multiply_widened(staged.a, round, codes, staged.scales.b_zero[part]);
            if (args.has_short_grains ? ends_grain(k + (round + 1) * QUANT_PART)
                                      : round == rounds - 1 && ends_grain(k + shape.depth))
                sums.end_grain(staged.scales, part);
        }
    }
}

template <int ROWS, bool NATIVE> DEVICE void quant_matrix(const gate &gate, const quant_gemm_args &args) {
    constexpr int COLS = QUANT_TILE_COLS;
    SHARED union {
        Staged<ROWS, NATIVE> staged;
        float strip[sums_offset<COLS>(16)];
    } shared;
    for_each_quant_tile<ROWS, COLS>(gate, args, &shared, [&](const MatrixTile &at) {
        const quant_gemm_args &for_loop = read_again(args);
        TileSums<ROWS, NATIVE> sums(for_loop);
        if (at.k_begin < at.k_end)
            walk_k(for_loop, at, shared.staged, sums);
        drain(sums.totals, [&](int strip, const Sums *blocks) {
            if (16 * strip >= at.rows)
                return;
            barrier();
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                store_sums<COLS>(shared.strip + first_col(j), blocks[j]);
            barrier();
            at.finish(
                read_again(args), shared.strip, [](int row) { return sums_offset<COLS>(row); }, 16 * strip,
                16);
        });
    });
}

QUANT_KERNEL(widened_16x128, 2, quant_matrix<16, false>)
QUANT_KERNEL(widened_64x128, 1, quant_matrix<64, false>)
QUANT_KERNEL(native_16x128, 2, quant_matrix<16, true>)
QUANT_KERNEL(native_64x128, 1, quant_matrix<64, true>)
