// The pipeline's main loop for fp8 operands. The tensor cores sum one stage's 128 of k; that part is then
// scaled and added in f32, while the other warpgroup has the tensor cores.
#pragma once

#include "kernels/gpu/hopper/block_numbers.cuh"
#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

template <int P, int Q> struct Fp8Product {
    using Sums = float[Q / 2];
    const hopper_fp8_args &args;

    template <class... Rest> DEVICE void add(const Tile &at, Sums &sums, Rest &&...rest) const {
        if (args.a_is_e5m2)
            args.b_is_e5m2 ? multiply<true, true>(at, sums, rest...)
                           : multiply<true, false>(at, sums, rest...);
        else
            args.b_is_e5m2 ? multiply<false, true>(at, sums, rest...)
                           : multiply<false, false>(at, sums, rest...);
        if (args.column_scale.size)
            scale_columns(at, sums);
    }

  private:
    static constexpr int PART_Q = Q < FP8_PART_Q ? Q : FP8_PART_Q, PARTS = Q / PART_Q;
    static constexpr int AHEAD = 4; // the steps whose scales a warp fetches at once

    // The scales of a step: for this lane's two rows of a, and for each part of b.
    struct Scales {
        float top, bottom, parts[PARTS];
    };

    // Lane l fetches those of every AHEAD-th step from l % AHEAD, for its two rows and one part.
    class ScaleQueue {
      public:
        DEVICE ScaleQueue(const hopper_fp8_args &args, const Tile &at) : args(args) {
            const gemm_problem &problem = args.gemm.problem;
            const int row = at.p + tile::wave() * HOPPER_WARP_P + tile::lane() / 4;
            const int col = tile::min(at.q + tile::lane() / AHEAD % PARTS * PART_Q, problem.n - 1);
#pragma unroll
            for (int i = 0; i < 2; i++)
                rows[i] = number_address(args.a.scale, 0,
                                         quotient(tile::min(row + 8 * i, problem.m - 1), args.a.rows), 0);
            rows[2] = number_address(args.b.scale, at.batch, quotient(col, args.b.rows), 0);
            k = (at.first_step + tile::lane() % AHEAD) * FP8_STEP_K;
            fetch();
        }

        DEVICE void fetch() {
            fetch(args.a, rows, a_bits);
            fetch(args.b, rows + 2, b_bits);
            k += AHEAD * FP8_STEP_K;
        }

        DEVICE void decode() {
            values[0] = decode_scale(args.a.scale, a_bits[0]);
            values[1] = decode_scale(args.a.scale, a_bits[1]);
            values[2] = decode_scale(args.b.scale, b_bits[0]);
        }

        DEVICE Scales of(int step) const {
            Scales scales = {__shfl_sync(~0u, values[0], step % AHEAD, AHEAD),
                             __shfl_sync(~0u, values[1], step % AHEAD, AHEAD)};
#pragma unroll
            for (int i = 0; i < PARTS; i++)
                scales.parts[i] = __shfl_sync(~0u, values[2], i * AHEAD + step % AHEAD);
            return scales;
        }

      private:
        template <int COUNT>
        DEVICE void fetch(const factor_blocks &factor, const uint64_t *firsts,
                          uint32_t (&bits)[COUNT]) const {
            const int block = quotient(tile::min(k, args.last_k), factor.k);
            fetch_numbers(factor.scale, bits,
                          [&](int i) { return stepped(firsts[i], block, factor.scale.col_stride); });
        }

        const hopper_fp8_args &args;
        uint64_t rows[3];
        uint32_t a_bits[2], b_bits[1];
        float values[3] = {};
        int k;
    };

    // Between a product's end and the next one's start there must be little but the multiply-adds, so the
    // work on scales comes before a stage's wait or while a product runs.
    template <bool A_IS_E5M2, bool B_IS_E5M2, class Stages, class Release>
    DEVICE void multiply(const Tile &at, Sums &sums, Stages &ring, int group, Release release) const {
        ScaleQueue queue(args, at);
        float part[PART_Q / 2] = {};
#pragma unroll 1
        for (uint32_t step = 0; step < at.steps; step++, ring.advance()) {
            const uint64_t p = wgmma::describe(ring.data() + group * HOPPER_GROUP_P * HOPPER_LINE_BYTES);
            Scales scales = queue.of(step);
            ptx::wait_for_phase(ring.full(), ring.parity);
#pragma unroll
            for (int i = 0; i < PARTS; i++) {
                start<A_IS_E5M2, B_IS_E5M2>(
                    part, p, wgmma::describe(ring.data() + (P + i * PART_Q) * HOPPER_LINE_BYTES));
                if (i == 0 && step % AHEAD == 0) {
                    queue.decode();
                    scales = queue.of(0);
                }
                if (i == PARTS - 1 && step % AHEAD == (PARTS == 1))
                    queue.fetch();
                const float products[] = {scales.top * scales.parts[i], scales.bottom * scales.parts[i]};
                wgmma::wait<0>();
                wgmma::pin(part);
                if (i == PARTS - 1)
                    release(ring.empty());
#pragma unroll
                for (int e = 0; e < PART_Q / 2; e++)
                    sums[i * PART_Q / 2 + e] += part[e] * products[e / 2 % 2];
            }
        }
    }

    template <bool A_IS_E5M2, bool B_IS_E5M2>
    static DEVICE void start(float (&part)[PART_Q / 2], uint64_t p, uint64_t q) {
        constexpr uint64_t ADVANCE = wgmma::K_ADVANCE<false>;
        wgmma::pin(part);
        wgmma::begin();
        wgmma::multiply_fp8<A_IS_E5M2, B_IS_E5M2, false>(part, p, q);
#pragma unroll
        for (int i = 1; i < FP8_STEP_K / 32; i++)
            wgmma::multiply_fp8<A_IS_E5M2, B_IS_E5M2, true>(part, p + i * ADVANCE, q + i * ADVANCE);
        wgmma::commit();
    }

    DEVICE void scale_columns(const Tile &at, Sums &sums) const {
        constexpr int HELD = Q / tile::WAVE;
        const block_numbers &scale = args.column_scale;
        float held[HELD];
        uint32_t bits[HELD];
        fetch_numbers(scale, bits, [&](int i) {
            const int col = tile::min(at.q + i * tile::WAVE + tile::lane(), args.gemm.problem.n - 1);
            return number_address(scale, at.batch, quotient(col, args.b.rows), 0);
        });
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = decode_scale(scale, bits[i]);
        wgmma::for_each_column(held, sums, [](float &sum, float scale) { sum *= scale; });
    }
};
