// How the portable kernels divide a quantized product into tiles, and finish them.
#pragma once

#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/portable/epilogue.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/quant_args.h"

// With swiglu, the first half of its cols are gates, and the second half what they multiply.
template <int COLS> struct QuantTile {
    int row, rows, col;
    int group, n;
    int k_begin, k_end, split;
    int cols; // up to COLS

    // Rows and columns past the edge repeat the last one: their sums are dropped.
    DEVICE int a_line(const quant_gemm_problem &problem, int index) const {
        const int line = row + tile::min(index, rows - 1);
        return problem.a_rows ? tile::load<int32_t>(problem.a_rows + line * sizeof(int32_t)) : line;
    }

    DEVICE int b_line(const quant_gemm_problem &problem, int index) const {
        const bool is_second = problem.swiglu && index >= cols / 2;
        return col + tile::min(index - (is_second ? cols / 2 : 0), problem.n - 1 - col) +
               (is_second ? problem.n : 0);
    }

    // Finishes up to `count` rows from `first` on. `sums_at(0, 0)` is the first quad of their sums.
    template <class Sums>
    DEVICE void finish(const quant_gemm_args &args, Sums sums_at, int first, int count) const {
        using namespace tile;
        const quant_gemm_problem &problem = args.problem;
        const uint64_t out = args.out.address + split * args.split_stride * sizeof(float);
#pragma unroll 1
        for (int quad = opaque(thread()); quad < tile::min(count, rows - first) * (COLS / 4);
             quad += PORTABLE_THREADS) {
            const int down = quad / (COLS / 4), across = quad % (COLS / 4) * 4,
                      left = problem.n - col - across;
            if (left <= 0 || across >= (problem.swiglu ? cols / 2 : cols))
                continue;
            Quad own = sums_at(down, across);
            if (args.bias.dtype)
                add_scaled(own, 1,
                           load_quad(args.bias, args.bias.address, row + first + down, col + across, left));
            activate<4>(own.values, problem.swiglu ? int{ACT_SILU} : problem.act);
            const Quad other = problem.swiglu ? sums_at(down, across + cols / 2) : own;
#pragma unroll
            for (int i = 0; i < 4; i++)
                own.values[i] = across + i >= n - col ? 0
                                : problem.swiglu      ? own.values[i] * other.values[i]
                                                      : own.values[i];
            store_quad(args.out, out, row + first + down, col + across, left, own);
        }
    }
};

// Calls `work(QuantTile)`. One block takes all of a span's rows in turn, since most spans are short. Units go
// down a band of rows, then across it, so that those running together share operands in the cache.
// With `is_early`, the work waits for the kernel ahead itself, and looks for a stop and for dead rows.
template <int ROWS, int COLS, bool MAY_BE_EARLY = false, class Work>
DEVICE void for_each_quant_tile(const gate &gate, const quant_gemm_args &args, void *spare, Work work,
                                int cols = COLS, bool is_early = false) {
    using namespace tile;
    constexpr int BAND = 16;
    const quant_gemm_problem &problem = args.problem;
    if (!is_early)
        wait_for_inputs();
    const uint32_t stopped_by = MAY_BE_EARLY && !is_early ? load_stopped_by(gate) : 0;
    const int rows = live_rows(is_early ? 0 : problem.live_rows, problem.m),
              width = problem.swiglu ? cols / 2 : cols;
    const int down =
        opaque_uniform(problem.spans ? load<int32_t>(problem.spans) : divide_up<uint32_t>(rows, ROWS));
    const int across = divide_up<uint32_t>(problem.n, width);
    if (is_earlier_stop(gate, stopped_by))
        return;
    for_each_tile<MAY_BE_EARLY>(
        gate, args.workers, int64_t{down} * across * args.splits, spare, [&](int64_t index) {
            const uint32_t splits = opaque_uniform(args.splits), per_band = opaque_uniform(BAND * across);
            const uint32_t place = uint32_t(index) / splits, in_band = place % per_band;
            const int top = int(place / per_band) * BAND, height = tile::min(BAND, down - top);
            const int split = int(uint32_t(index) % splits), unit = top + int(in_band % height);
            row_span span = {0, unit * ROWS, tile::min(ROWS, rows - unit * ROWS), problem.n, problem.k, {}};
            if (problem.spans) {
                const uint64_t address = problem.spans + sizeof(span_list) + unit * sizeof(row_span);
                auto field = [&](size_t offset) { return opaque_uniform(load<int32_t>(address + offset)); };
                span.group = field(offsetof(row_span, group));
                span.first_row = field(offsetof(row_span, first_row));
                span.rows = field(offsetof(row_span, rows));
                span.n = problem.ragged ? field(offsetof(row_span, n)) : problem.n;
                span.k = problem.ragged ? field(offsetof(row_span, k)) : problem.k;
            }
            const int col = int(in_band / height) * width, k_begin = split * args.split_length;
            const int k_end = col < span.n ? tile::min(k_begin + args.split_length, span.k) : 0;
#pragma unroll 1
            for (int done = 0; done < span.rows; done += ROWS)
                work(QuantTile<COLS>{span.first_row + done, tile::min(ROWS, span.rows - done), col,
                                     span.group, span.n, k_begin, k_end, split, cols});
        });
}

#define QUANT_KERNEL(name, blocks, ...) KERNEL(name, PORTABLE_THREADS, blocks, quant_gemm_args, __VA_ARGS__)
