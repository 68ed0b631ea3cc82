// Multiplies a stage with wgmma, which reads a by itself and runs while the next codes are expanded. The four
// warps of a group share their place along k, and the rows of a have been arranged for the format beforehand.
#pragma once

#include "kernels/gpu/hopper/stream_share.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

template <int ROWS> class GroupProduct {
  public:
    static constexpr bool A_IS_ARRANGED = true;
    using Share = WarpShare<ROWS>;
    using Sums = typename Share::Sums;

    DEVICE GroupProduct(StageCursor &stage, int warp)
        : share(stage, warp), args(stage.args), codes(share.template place_of_codes<2>()) {
    }

    DEVICE void add_stages(Sums &sums) const {
        if (args.is_f16)
            add_any_format<KILN_F16>(sums);
        else
            add_any_format<KILN_BF16>(sums);
    }

  private:
    static constexpr int STEP_K = 16;
    using Part = float[ROWS / 2];

    template <kiln_dtype D> DEVICE void add_any_format(Sums &sums) const {
        if (args.format == STREAM_INT4)
            add_as<D, Int4<D>, STREAM_COARSE_K>(sums);
        else if (args.format == STREAM_HALVES)
            add_as<D, Halves<D>, HOPPER_STEP_K>(sums);
        else if (args.format == STREAM_INT8)
            add_as<D, Int8<D>, STREAM_COARSE_K>(sums);
        else
            add_as<D, E4m3<D>, STREAM_COARSE_K>(sums);
        if (share.needs_subtraction())
            subtract_rests<D>(sums);
    }

    template <kiln_dtype D, class Format, int SLOT_K> DEVICE void add_as(Sums &sums) const {
        const Format format(args);
        share.for_each_stage([&] { add_line<D, SLOT_K>(sums, format); });
    }

    // A turn is one slot along k of one half of the warp's rows. Two are under way at a time.
    template <kiln_dtype D, int SLOT_K, class Format>
    DEVICE void add_line(Sums &sums, const Format &format) const {
        constexpr int TURNS = 2 * HOPPER_LINE_BYTES * 8 / Format::BITS / SLOT_K;
        const uint32_t values = describe_values();
        uint32_t weights[2][SLOT_K / STEP_K][4];
        float scales[2][2];
        Part parts[2];
#pragma unroll
        for (int turn = 0; turn <= TURNS; turn++) {
            const int slot = turn / 2, half = turn % 2, other = 1 - half;
            if (turn < TURNS) {
                expand(format, slot, half, scales[half], weights[half]);
                start<D>(parts[half], weights[half], values, slot * SLOT_K);
            }
            if (turn == 0)
                continue;
            turn < TURNS ? wgmma::wait<1>() : wgmma::wait<0>();
            wgmma::pin(parts[other]);
#pragma unroll
            for (int i = 0; i < ROWS / 2; i++)
                sums[i / 4][2 * other + i / 2 % 2][i % 2] += parts[other][i] * scales[other][i / 2 % 2];
        }
    }

    template <class Format, int STEPS>
    DEVICE void expand(const Format &format, int slot, int half, float (&scales)[2],
                       uint32_t (&weights)[STEPS][4]) const {
        constexpr int PIECES = STEPS * STEP_K * Format::BITS / 8 / STREAM_PIECE_BYTES;
        uint32_t words[2][PIECES];
        share.load_codes(codes, 2 * half, slot * PIECES, words);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const BlockTerms terms = share.template terms<Format>(slot, 2 * half + h);
            scales[h] = terms.scale;
#pragma unroll
            for (int step = 0; step < STEPS; step += 2) {
                const tile::Vector pairs = format.expand(words[h] + step * PIECES / STEPS, terms.offset);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    weights[step + i / 2][i % 2 * 2 + h] = pairs.words[i];
            }
        }
    }

    // The low word of the descriptor for this warp's line. The rows of a lie in layers of 64 of k.
    DEVICE uint32_t describe_values() const {
        return wgmma::describe(ptx::shared_address(share.stage.a_row(0)) +
                               (share.line << args.line_k_log2) * ROWS * 2);
    }

    template <kiln_dtype D, int STEPS>
    static DEVICE void start(Part &part, uint32_t (&weights)[STEPS][4], uint32_t values, int k) {
        auto at = [&](int step) { // a sum in 64 bits would cost three more instructions
            const int within = step * STEP_K % HOPPER_STEP_K, layers = k + step * STEP_K - within;
            return wgmma::describe(0) >> 32 << 32 | (values + (layers * ROWS + within) * 2 / 16);
        };
#pragma unroll
        for (int i = 0; i < 4 * STEPS; i++) // they must be ready before the fence
            asm volatile("" : "+r"(weights[i / 4][i % 4]));
        wgmma::begin();
        wgmma::multiply_expanded<D, false>(part, weights[0], at(0));
#pragma unroll
        for (int step = 1; step < STEPS; step++)
            wgmma::multiply_expanded<D, true>(part, weights[step], at(step));
        wgmma::commit();
    }

    template <kiln_dtype D> DEVICE void subtract_rests(Sums &sums) const {
        constexpr int STEPS = STREAM_COARSE_K / STEP_K;
#pragma unroll 1
        for (int slot = 0; slot < 1 << (args.line_k_log2 - args.slot_k_log2); slot++) {
            uint32_t ones[STEPS][4];
#pragma unroll
            for (int i = 0; i < 4 * STEPS; i++)
                ones[i / 4][i % 4] = tile::narrow<D>(1, 1);
            Part totals;
            start<D>(totals, ones, describe_values(), slot * STREAM_COARSE_K);
            wgmma::wait<0>();
            wgmma::pin(totals);
            share.subtract_rests(sums, slot, [&](int octet, int e) { return totals[4 * octet + e]; });
        }
    }

    const Share share;
    const hopper_stream_args &args;
    const int codes; // this lane's place in a stage's lines of b
};
