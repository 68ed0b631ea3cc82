// From the waves' sums to stored results.
#pragma once

#include "kernels/gpu/blocks/sums.h"

constexpr int BLOCKS_THREADS = BLOCKS_WAVES * WAVE;

// What an early tile could not know when it began. One thread asks, and nothing waits for the answer until
// the sums are done.
class LateRows {
  public:
    DEVICE void ask(const gate &gate, const quant_gemm_problem &problem) {
        if (thread() != 0)
            return;
        stopped_by = load_stopped_by(gate);
        if (problem.live_rows)
            live = load<int32_t>(problem.live_rows);
    }

    // For every thread, through a free word of shared memory. It is also a barrier.
    DEVICE int share(const gate &gate, const BlocksTile &at, void *word) const {
        if (thread() == 0)
            store_shared<int32_t>(word,
                                  is_earlier_stop(gate, stopped_by) ? 0 : tile::min(at.rows, live - at.row));
        barrier();
        return load_shared<int32_t>(word);
    }

  private:
    uint32_t stopped_by = 0;
    int live = INT32_MAX;
};

// The waves' sums lie side by side.
class WideFinish {
  public:
    DEVICE WideFinish(const quant_gemm_args &, const BlocksTile &) {
    }

    DEVICE void load_bias(const quant_gemm_args &) {
    }

    template <class Memory>
    static DEVICE void finish(const gate &gate, const quant_gemm_args &args, const BlocksTile &at,
                              const LateRows &late, BlockSums<BLOCKS_ROWS> &sums, Memory &memory) {
        constexpr int PITCH = BLOCKS_COLS + 4;
        static_assert((BLOCKS_ROWS * PITCH + 1) * sizeof(float) <= sizeof memory, "the sums take its place");
        float *all = reinterpret_cast<float *>(&memory);
        barrier();
        sums.store<PITCH>(all + wave() * BLOCKS_WAVE_LINES);
        const int rows = late.share(gate, at, all + BLOCKS_ROWS * PITCH);
        if (thread() < PORTABLE_THREADS)
            at.finish(
                args, [&](int row, int col) { return load_shared<Quad>(all + row * PITCH + col); }, 0, rows);
    }
};

// With few rows the end is all latency, so a thread takes one result, whose address and bias it has ready.
// Each wave leaves its sums in an area of its own.
class ThinFinish {
  public:
    static constexpr int PITCH = BLOCKS_WAVE_LINES + 4, SUMS_BYTES = OTHER_LINES * PITCH * sizeof(float),
                         WAVE_BYTES = SUMS_BYTES + VECTOR_BYTES;

    DEVICE ThinFinish(const quant_gemm_args &args, const BlocksTile &at)
        : shift(count_bits(at.cols - 1) - args.problem.swiglu), row(thread() >> shift),
          col(thread() - (row << shift)), is_inside(row < at.rows && col < args.problem.n - at.col),
          out(element_address(args.out, args.out.address, at.row + row, at.col + col)),
          bias_address(element_address(args.bias, args.bias.address, at.row + row, at.col + col)) {
    }

    DEVICE void load_bias(const quant_gemm_args &args) {
        if (args.bias.dtype && is_inside)
            bias = load_element(args.bias, bias_address);
    }

    template <class Areas>
    DEVICE void finish(const gate &gate, const quant_gemm_args &args, const BlocksTile &at,
                       const LateRows &late, BlockSums<BLOCKS_WAVE_ROWS> &sums, Areas &areas) {
        float *own = reinterpret_cast<float *>(areas[wave()]);
        sync_wave();
        sums.store<PITCH>(own);
        const int rows = late.share(gate, at, areas[0] + SUMS_BYTES);
        if (!is_inside || row >= rows)
            return;
#pragma unroll 1
        while (true) {
            store_result(args, at, areas);
            const int step = BLOCKS_THREADS >> shift;
            if ((row += step) >= rows)
                return;
            out = element_address(args.out, out, step, 0);
            bias_address = element_address(args.bias, bias_address, step, 0);
            load_bias(args);
        }
    }

  private:
    template <class Areas> DEVICE float sum_slices(const Areas &areas, int cols, int column) const {
        constexpr int WAVE_FLOATS = sizeof areas[0] / sizeof(float);
        const float *first = reinterpret_cast<const float *>(areas[uint32_t(column) / BLOCKS_WAVE_LINES]) +
                             row * PITCH + uint32_t(column) % BLOCKS_WAVE_LINES;
        const int waves = cols / BLOCKS_WAVE_LINES;
        float sum = load_shared<float>(first);
#pragma unroll
        for (int slice = 1; slice < BLOCKS_WAVES; slice++)
            if (slice * waves < BLOCKS_WAVES)
                sum += load_shared<float>(first + slice * waves * WAVE_FLOATS);
        return sum;
    }

    template <class Areas>
    DEVICE void store_result(const quant_gemm_args &args, const BlocksTile &at, const Areas &areas) const {
        const bool swiglu = args.problem.swiglu;
        float result = sum_slices(areas, at.cols, col) + bias;
        activate<1>(&result, swiglu ? int{ACT_SILU} : args.problem.act);
        if (swiglu)
            result *= sum_slices(areas, at.cols, col + at.cols / 2);
        if (args.out.dtype == KILN_F32)
            store(out, result);
        else
            store(out, uint16_t(narrow_as(args.out.dtype, result, 0)));
    }

    int shift; // of the results in a row
    int row, col;
    bool is_inside;
    uint64_t out, bias_address;
    float bias = -0.0F; // which changes no sum
};
