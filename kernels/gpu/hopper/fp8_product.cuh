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
        uint32_t column_bits[HELD];
        if (args.scales_at_end) {
            ScaleQueue queue(args, at);
            fetch_column_scales(at, column_bits);
            multiply<false, false>(at, sums, NoScales{}, rest...);
            queue.decode();
            const Scales scales = queue.of(0);
#pragma unroll
            for (int i = 0; i < Q / 2; i++)
                sums[i] *= scales.rows[i / 2 % 2] * scales.parts[i / (PART_Q / 2)];
        } else {
            const ScaleQueue queue(args, at);
            if (args.a_is_e5m2)
                args.b_is_e5m2 ? multiply<true, true>(at, sums, queue, rest...)
                               : multiply<true, false>(at, sums, queue, rest...);
            else
                args.b_is_e5m2 ? multiply<false, true>(at, sums, queue, rest...)
                               : multiply<false, false>(at, sums, queue, rest...);
            fetch_column_scales(at, column_bits);
        }
        if (args.column_scale.size)
            scale_columns(column_bits, sums);
    }

  private:
    static constexpr int PART_Q = Q < FP8_PART_Q ? Q : FP8_PART_Q, PARTS = Q / PART_Q;
    static constexpr int HELD = Q / tile::WAVE;
    static constexpr int AHEAD = 4; // the steps whose scales a warp fetches at once

    // The scales of a step: for this lane's two rows of a, and for each part of b.
    struct Scales {
        float rows[2], parts[PARTS];
    };

    struct NoScales {
        DEVICE void fetch() {
        }
        DEVICE void decode() {
        }
        DEVICE Scales of(int) const {
            Scales ones = {{1, 1}};
            ones.parts[0] = ones.parts[PARTS - 1] = 1;
            return ones;
        }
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
            Scales scales = {{__shfl_sync(~0u, values[0], step % AHEAD, AHEAD),
                              __shfl_sync(~0u, values[1], step % AHEAD, AHEAD)}};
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
    // next step is made ready while a product runs.
    template <bool A_IS_E5M2, bool B_IS_E5M2, class Queue, class Stages, class Release>
    DEVICE void multiply(const Tile &at, Sums &sums, Queue queue, Stages &ring, int group,
                         Release release) const {
        float part[PART_Q / 2] = {};
        Scales scales = queue.of(0);
        if (at.steps > 0)
            ptx::wait_for_phase(ring.full(), ring.parity);
#pragma unroll 1
        for (uint32_t step = 0; step < at.steps; step++) {
            const uint32_t data = ring.data(), empty = ring.empty();
            const uint64_t p = wgmma::describe(data + group * HOPPER_GROUP_P * HOPPER_LINE_BYTES);
#pragma unroll
            for (int i = 0; i < PARTS; i++) {
                start<A_IS_E5M2, B_IS_E5M2>(part, p,
                                            wgmma::describe(data + (P + i * PART_Q) * HOPPER_LINE_BYTES));
                if (i == 0 && step % AHEAD == 0) {
                    if (step == 0) {
                        queue.decode();
                        scales = queue.of(0);
                    }
                    queue.fetch();
                }
                const float products[] = {scales.rows[0] * scales.parts[i], scales.rows[1] * scales.parts[i]};
                if (i == PARTS - 1) {
                    if ((step + 1) % AHEAD == 0)
                        queue.decode();
                    scales = queue.of(step + 1);
                    ring.advance();
                    if (step + 1 < at.steps)
                        ptx::wait_for_phase(ring.full(), ring.parity);
                }
                wgmma::wait<0>();
                wgmma::pin(part);
                if (i == PARTS - 1)
                    release(empty);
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

    DEVICE void fetch_column_scales(const Tile &at, uint32_t (&bits)[HELD]) const {
        fetch_numbers(args.column_scale, bits, [&](int i) {
            const int col = tile::min(at.q + i * tile::WAVE + tile::lane(), args.gemm.problem.n - 1);
            return number_address(args.column_scale, at.batch, quotient(col, args.b.rows), 0);
        });
    }

    DEVICE void scale_columns(const uint32_t (&bits)[HELD], Sums &sums) const {
        float held[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = decode_scale(args.column_scale, bits[i]);
        wgmma::for_each_column(held, sums, [](float &sum, float scale) { sum *= scale; });
    }
};
