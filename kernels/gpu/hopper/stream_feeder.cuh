// A warp that fills one stage of a streaming kernel, again and again: b's lines and a's rows through the copy
// engine, and the scales and zeros, of any dtype and strides, through its registers.
#pragma once

#include "kernels/gpu/hopper/block_numbers.cuh"
#include "kernels/gpu/hopper/stream_walk.cuh"

template <int ROWS> class Feeder {
  public:
    DEVICE Feeder(const hopper_stream_args &args, int index)
        : args(args), problem(args.problem), stage{args, index} {
    }

    DEVICE void run(const gate &gate, uint32_t first_round) {
        // Weights cannot come from the kernel ahead, so they fill the stages while it still runs.
        if (!args.loads_early)
            tile::wait_for_inputs();
        Walk<ROWS> walk(gate, args, first_round);
        for (uint32_t fills = 0;; fills++) {
            const bool is_early = fills == 0 && args.loads_early;
            const bool has_step = walk.advance(fills ? args.layout.stages : stage.index, fills > 0);
            const Step step = walk.step();
            if (has_step) {
                find_rows(step);
            } else { // only now, so that the next kernel's first loads fill the time in which this one drains
                tile::wait_for_inputs();
                tile::start_next_kernel();
            }
            ptx::wait_for_phase(stage.empty(), ~fills & 1);
            post(has_step ? fill(step, is_early) : StageNote{.round = walk.rounds_done()});
            if (!has_step || (fills == 0 && is_behind_a_stop(gate)))
                return;
        }
    }

  private:
    static constexpr int LANE_ROWS = (ROWS + tile::WAVE - 1) / tile::WAVE, BATCH = 16;

    DEVICE StageNote fill(const Step &step, bool is_early) const {
        load_weights(step);
        if (!is_early)
            load_activations(step);
        const bool has_whole_zeros = args.format == STREAM_HALVES ||
                                     (args.b.zero.size ? load_scales<true>(step) : load_scales<false>(step));
        if (is_early) {
            tile::wait_for_inputs();
            load_activations(step);
        }
        return {step.rows,      step.lines,     has_whole_zeros, step.is_last,
                step.first_row, step.first_col, step.split};
    }

    DEVICE void post(const StageNote &note) const {
        __syncwarp();
        if (tile::lane() == 0) {
            stage.note() = note;
            ptx::arrive_expecting(stage.full(), 0);
        }
    }

    DEVICE void find_rows(const Step &step) {
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            a_rows[i] = step.first_row + tile::min(tile::lane() + i * tile::WAVE, step.rows - 1);
            if (args.walk.a_rows)
                a_rows[i] = tile::load<int32_t>(args.walk.a_rows + a_rows[i] * sizeof(int32_t));
        }
    }

    DEVICE void load_weights(const Step &step) const {
        const int box_bytes = tile_lines(args) * HOPPER_LINE_BYTES;
        const uint64_t policy = ptx::cache_policy(args.is_read_once);
        if (ptx::elect_one()) {
            ptx::expect_bytes(stage.full(), max(step.lines, 0) * box_bytes);
#pragma unroll 1
            for (int i = 0; i < step.lines; i++)
                ptx::load_box(stage.weights() + i * box_bytes, args.b_map,
                              {(step.first_line + i) * HOPPER_LINE_BYTES,
                               step.first_col,
                               {0, args.has_groups ? step.group : 0}},
                              stage.full(), policy);
        }
        __syncwarp();
    }

    // Rows past the step's hold anything, and spoil only sums that are never stored.
    DEVICE void load_activations(const Step &step) const {
        if (step.lines <= 0)
            return;
        const int k = step.first_line << args.line_k_log2;
        const int needed = (step.lines << args.line_k_log2) * sizeof(uint16_t);
        const int bytes = tile::min<int>(needed, (problem.k - k) * sizeof(uint16_t));
        if (tile::lane() == 0)
            ptx::expect_bytes(stage.full(), step.rows * bytes);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            const int row = tile::lane() + i * tile::WAVE;
            if (row < step.rows)
                ptx::load_bytes(ptx::shared_address(stage.a_row(row)),
                                problem.a.address + (a_rows[i] * problem.a.row_stride + k) * sizeof(uint16_t),
                                bytes, stage.full());
        }
        if (bytes < needed)
            clear_tails(step.rows, bytes, needed);
    }

    DEVICE void clear_tails(int rows, int begin, int end) const {
        const int offset = begin + tile::lane() * sizeof(tile::Vector); // a line's worth at most
#pragma unroll 1
        for (int row = 0; row < rows; row++)
            if (offset < end)
                tile::store_shared(stage.a_row(row) + offset, tile::Vector{});
        ptx::fence_for_copy_engine();
    }

    // Lanes lie along k first, where the numbers are usually neighbours. Returns whether the zeros are whole.
    template <bool HAS_ZEROS> DEVICE bool load_scales(const Step &step) const {
        const int slots_log2 = args.warps_k_log2 + args.line_k_log2 - args.slot_k_log2;
        const int lanes_log2 = tile::min(slots_log2, 5), line_step = tile::WAVE >> lanes_log2;
        bool are_whole = true;
#pragma unroll 1
        for (int slot = tile::lane() & ((1 << lanes_log2) - 1); slot < 1 << slots_log2; slot += tile::WAVE) {
            const int k = (step.first_line << args.line_k_log2) + (slot << args.slot_k_log2);
            const int block = quotient(tile::min(k, problem.k - 1), args.b.k);
#pragma unroll 1
            for (int line = 0; line < tile_lines(args); line += BATCH * line_step)
                are_whole &= load_batch<HAS_ZEROS>(step, block, stage.scales(slot),
                                                   line + (tile::lane() >> lanes_log2), line_step);
        }
        return __all_sync(~0u, are_whole);
    }

    template <bool HAS_ZEROS>
    DEVICE bool load_batch(const Step &step, int block, ScaleAndZero *slot, int first_line,
                           int line_step) const {
        const int cols = tile_cols(args);
        const block_numbers &scale = args.b.scale, &zero = args.b.zero;
        const uint64_t scales = number_address(scale, step.group, 0, block),
                       zeros = number_address(zero, step.group, 0, block);
        int rows[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const int line = first_line + i * line_step;
            const int col = tile::min(step.first_col + (line & (cols - 1)), problem.n - 1);
            rows[i] = quotient(col + (line & cols ? args.swiglu * problem.n : 0), args.b.rows);
        }
        uint32_t scale_bits[BATCH], zero_bits[BATCH];
        fetch_numbers(scale, scale_bits, [&](int i) { return stepped(scales, rows[i], scale.row_stride); });
        if constexpr (HAS_ZEROS)
            fetch_numbers(zero, zero_bits, [&](int i) { return stepped(zeros, rows[i], zero.row_stride); });
        bool are_whole = true;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const ScaleAndZero numbers = {decode_scale(scale, scale_bits[i]),
                                          HAS_ZEROS ? marked(decode_zero(zero, zero_bits[i])) : 0};
            are_whole &= numbers.is_whole();
            if (i < BATCH / 2 || first_line + i * line_step < tile_lines(args))
                slot[first_line + i * line_step] = numbers;
        }
        return are_whole;
    }

    DEVICE float marked(float zero) const {
        constexpr float ROUNDER = 0x1.8p23F;
        const float nearest = fminf(fmaxf(zero, args.least_zero), args.most_zero) + ROUNDER - ROUNDER;
        return tile::as<float>(tile::as<uint32_t>(zero) | (nearest != zero));
    }

    const hopper_stream_args &args;
    const gemm_problem &problem;
    const Stage stage;
    int a_rows[LANE_ROWS]; // the rows of a that this lane copies
};
