// A wave's sums in a quantized product. The matrix cores multiply exact codes, and at the end of each grain
// their sums are scaled in f32 and added to the totals.
#pragma once

#include "kernels/gpu/portable/quant_operands.h"

using namespace tile;

template <int ROWS, bool NATIVE> class TileSums {
  public:
    static constexpr int DOWN = ROWS / 16;
    using Panel = typename Activations<ROWS, NATIVE>::Panel;

    Sums totals[DOWN][ACROSS] = {};

    DEVICE explicit TileSums(const quant_steps &steps) : steps(steps) {
    }

    // Uses up the front of `codes`.
    DEVICE void multiply_widened(const Panel &panel, int slab, Slab (&codes)[ACROSS], const float *zeros) {
        Slab cols[ACROSS];
        widen_front(codes, cols, zeros);
        if (does(MULTIPLY_F16))
            for_each_block(panel, slab, [&](Sums &sum, const Slab &rows, int j) {
                multiply<KILN_F16>(sum, rows, cols[j]);
            });
        if (does(MULTIPLY_BF16))
            for_each_block(panel, slab, [&](Sums &sum, const Slab &rows, int j) {
                multiply<KILN_BF16>(sum, rows, cols[j]);
            });
        if (does(ZERO_FROM_SUMS))
            update([&](float sum, int row, int col) {
                return sum - load_shared<float>(zeros + col) * load_shared<float>(panel.row_sums[slab] + row);
            });
    }

    // A whole step of int4 within one grain, which is most of decoding, with no branch between its slabs.
    template <kiln_dtype D>
    DEVICE void multiply_int4(const Panel &panel, const Slab (&codes)[ACROSS], const float *zeros) {
#pragma unroll
        for (int slab = 0; slab < MOST_PARTS; slab++) {
            Slab cols[ACROSS];
            for_each_b_vector(
                [&](int j, int i) { cols[j].vectors[i].words[0] = opaque(codes[j].vectors[i].words[slab]); });
            widen_int4<D>(cols, zeros);
            for_each_block(panel, slab,
                           [&](Sums &sum, const Slab &rows, int j) { multiply<D>(sum, rows, cols[j]); });
            issue_loads(); // or the next slabs are widened first, and fill the registers
        }
    }

    DEVICE void multiply_native(const Panel &panel, int part, const Slab (&codes)[ACROSS]) {
        multiply_if<KILN_I8, KILN_I8>(MULTIPLY_I8, panel, part, codes);
        if constexpr (NATIVE_E4M3 != KILN_DTYPE_NONE) {
            multiply_if<NATIVE_E4M3, NATIVE_E4M3>(MULTIPLY_E4M3_E4M3, panel, part, codes);
            multiply_if<NATIVE_E4M3, NATIVE_E5M2>(MULTIPLY_E4M3_E5M2, panel, part, codes);
            multiply_if<NATIVE_E5M2, NATIVE_E4M3>(MULTIPLY_E5M2_E4M3, panel, part, codes);
            multiply_if<NATIVE_E5M2, NATIVE_E5M2>(MULTIPLY_E5M2_E5M2, panel, part, codes);
        }
    }

    DEVICE void end_grain(const ScaleTable<ROWS> &table, int part) {
        if (NATIVE && does(SUMS_TO_FLOAT))
            update([](float sum, int, int) { return float(as<int>(sum)); });
        if (does(SCALE_ROWS))
            update([&](float sum, int row, int) { return sum * load_shared<float>(table.a[part] + row); });
        for_each_sum([&](int i, int j, int s) {
            const float scale = load_shared<float>(table.b[0][part] + first_col + 16 * j + sum_col(s));
            totals[i][j].values[s] =
                __builtin_fmaf(sums[i][j].values[s], does(SCALE_COLS) ? scale : 1, totals[i][j].values[s]);
            sums[i][j].values[s] = 0;
        });
    }

    // In the place of end_grain, for an output of i32.
    DEVICE void keep_sums() {
        for_each_sum([&](int i, int j, int s) { totals[i][j].values[s] = sums[i][j].values[s]; });
    }

  private:
    DEVICE bool does(quant_task task) const {
        return steps.tasks & task;
    }

    template <class Work> static DEVICE void for_each_sum(Work work) {
#pragma unroll
        for (int s = 0; s < DOWN * ACROSS * SUMS; s++)
            work(s / SUMS / ACROSS, s / SUMS % ACROSS, s % SUMS);
    }

    template <class Function> DEVICE void update(Function function) {
        for_each_sum([&](int i, int j, int s) {
            sums[i][j].values[s] =
                function(sums[i][j].values[s], 16 * i + sum_row(s), first_col + 16 * j + sum_col(s));
        });
    }

    template <class Multiply> DEVICE void for_each_block(const Panel &panel, int slab, Multiply multiply) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const Slab rows = panel.slab(slab, 16 * i);
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                multiply(sums[i][j], rows, j);
        }
    }

    // With short grains, one part of the slab at a time: the lanes that hold the other give zeros.
    template <kiln_dtype A, kiln_dtype B>
    DEVICE void multiply_if(quant_task task, const Panel &panel, int part, const Slab (&cols)[ACROSS]) {
        if (!does(task))
            return;
        auto kept = [&](Slab slab) {
#pragma unroll
            for (int w = 0; w < 4 * SLAB_VECTORS; w++)
                slab.vectors[w / 4].words[w % 4] &=
                    !steps.has_short_grains || slab_k(w / 4) / 16 == part ? ~0U : 0;
            return slab;
        };
        for_each_block(panel, 0, [&](Sums &sum, const Slab &rows, int j) {
            multiply_bytes<A, B>(sum, A == NATIVE_E5M2 ? kept(rows) : rows,
                                 kept(cols[j])); // only e5m2 has infinities
        });
    }

    DEVICE float zero_of(const float *zeros, int block, int vector) const {
        const float zero = load_shared<float>(zeros + first_col + 16 * block + slab_row(vector));
        return does(ZERO_FROM_CODES) ? zero : 0;
    }

    template <kiln_dtype D> DEVICE void widen_int4(Slab (&cols)[ACROSS], const float *zeros) const {
        const uint32_t offset = steps.b_dtype == KILN_I4 ? 8 : 0;
        for_each_b_vector([&](int j, int i) {
            Vector &col = cols[j].vectors[i];
            col =
                lowered_nibbles<D>(col.words[0] ^ offset * 0x11111111, zero_of(zeros, j, i) + float(offset));
        });
    }

    // Every code is exact in f16, where a zero is cheap to subtract on every target.
    DEVICE void widen_through_f16(Slab (&cols)[ACROSS], const float *zeros) const {
        auto each = [&](auto change) {
            for_each_b_vector([&](int j, int i) { change(cols[j].vectors[i], j, i); });
        };
        if (steps.b_bits == 4)
            each([](Vector &col, int, int) { col = widen_nibbles<KILN_E2M1, KILN_F16>(col.words[0]); });
        else
            with_8_bit(steps.b_dtype, [&](auto q) {
                each([](Vector &col, int, int) {
                    col = widen_eight_bytes<KILN_F16>(decltype(q)::IS, {{col.words[0], col.words[1]}});
                });
            });
        if (does(ZERO_FROM_CODES))
            each([&](Vector &col, int j, int i) {
                const float zero = zero_of(zeros, j, i);
#pragma unroll
                for (uint32_t &pair : col.words)
                    pair = add2<KILN_F16>(pair, narrow<KILN_F16>(-zero, -zero));
            });
        if (does(MULTIPLY_BF16))
            each([](Vector &col, int, int) {
#pragma unroll
                for (uint32_t &pair : col.words)
                    pair = exact_bf16_pair(pair);
            });
    }

    DEVICE void widen_front(Slab (&codes)[ACROSS], Slab (&cols)[ACROSS], const float *zeros) const {
        for_each_b_vector([&](int j, int i) {
            cols[j].vectors[i] = codes[j].vectors[i];
            uint32_t *words = codes[j].vectors[i].words;
            words[0] = steps.b_bits == 4 ? words[1] : words[2];
            words[1] = steps.b_bits == 4 ? words[2] : words[3];
            words[2] = words[3];
        });
        if (steps.b_dtype == KILN_U4 || steps.b_dtype == KILN_I4)
            does(MULTIPLY_F16) ? widen_int4<KILN_F16>(cols, zeros) : widen_int4<KILN_BF16>(cols, zeros);
        else if (steps.b_bits < 16)
            widen_through_f16(cols, zeros);
    }

    const quant_steps &steps;
    const int first_col = first_col_of_wave();
    Sums sums[DOWN][ACROSS] = {}; // of this grain
};
