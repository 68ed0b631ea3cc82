// A warp that fills one stage of a streaming kernel, again and again: b's lines and a's rows through the copy
// engine, and the scales and zeros, of any dtype and strides, through its registers.
#pragma once

#include "kernels/gpu/hopper/stream_scales.cuh"
#include "kernels/gpu/hopper/stream_walk.cuh"

template <int ROWS, bool A_IS_ARRANGED> class Feeder {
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
            if (!walk.advance(fills ? args.layout.stages : stage.index, fills > 0))
                return end(fills, walk.rounds_done());
            fill(walk.step(), fills);
            if (fills == 0 && is_behind_a_stop(gate))
                return;
        }
    }

  private:
    // The first time, the weights go first. Later, all that can be is done before the stage is free.
    DEVICE void fill(const Step &step, uint32_t fills) {
        ScaleLoader scales(stage, step);
        if (fills == 0 && stage.index < args.pace)
            load_weights(step, stage.primed());
        if constexpr (!A_IS_ARRANGED)
            find_rows(step);
        scales.fetch();
        if (fills > 0 || stage.index >= args.pace) {
            // If every stage asked at once, all other loads would wait microseconds behind them, and the
            // first stage would be complete no sooner than the last.
            ptx::wait_for_phase(fills ? stage.empty() : Stage{args, stage.index - args.pace}.primed(),
                                fills ? ~fills & 1 : 0);
            load_weights(step, fills ? stage.full() : stage.primed());
        }
        bool has_rests;
        if constexpr (A_IS_ARRANGED) { // the copy comes late, and in one short load
            has_rests = scales.store_all();
            tile::wait_for_inputs();
            load_arranged(step);
        } else {
            tile::wait_for_inputs();
            load_activations(step);
            has_rests = scales.store_all();
        }
        if (fills == 0)
            ptx::wait_for_phase(stage.primed(), 0);
        post({step.rows, step.lines, has_rests, step.is_last, step.first_row, step.first_col, step.split});
    }

    DEVICE void end(uint32_t fills, uint32_t rounds) const {
        if (fills == 0)
            ptx::arrive_once(stage.primed());
        tile::wait_for_inputs();
        // Only now, so that the next kernel's first loads fill the time in which this one drains.
        tile::start_next_kernel();
        ptx::wait_for_phase(stage.empty(), ~fills & 1);
        post({.round = rounds});
    }

    DEVICE void post(const StageNote &note) const {
        __syncwarp();
        if (tile::lane() == 0) {
            stage.note() = note;
            ptx::arrive_expecting(stage.full(), 0);
        }
    }

    DEVICE void find_rows(const Step &step) {
        static_assert(A_IS_ARRANGED || ROWS <= tile::WAVE);
        a_row = step.first_row + tile::min(tile::lane(), step.rows - 1);
        if (args.walk.a_rows)
            a_row = tile::load<int32_t>(args.walk.a_rows + a_row * sizeof(int32_t));
    }

    DEVICE void load_weights(const Step &step, uint32_t barrier) const {
        const int box_bytes = tile_lines(args) * HOPPER_LINE_BYTES;
        const uint64_t policy = ptx::cache_policy(args.is_read_once);
        if (ptx::elect_one()) {
            ptx::expect_bytes(barrier, max(step.lines, 0) * box_bytes);
            if (barrier == stage.primed())
                ptx::arrive_expecting(barrier, 0);
#pragma unroll 1
            for (int i = 0; i < step.lines; i++)
                ptx::load_box(stage.weights() + i * box_bytes, args.b_map,
                              {(step.first_line + i) * HOPPER_LINE_BYTES,
                               step.first_col,
                               {0, args.has_groups ? step.group : 0}},
                              barrier, policy);
        }
        __syncwarp();
    }

    // Rows past the step's hold anything, and spoil only sums that are never stored.
    DEVICE void load_arranged(const Step &step) const {
        if (step.lines > 0 && ptx::elect_one()) {
            ptx::expect_bytes(stage.full(), ROWS * args.layout.a_pitch);
            ptx::load_box(ptx::shared_address(stage.a_row(0)), args.a_map,
                          {0, step.first_row, {(step.first_line << args.line_k_log2) / HOPPER_STEP_K, 0}},
                          stage.full(), ptx::cache_policy(false));
        }
        __syncwarp();
    }

    DEVICE void load_activations(const Step &step) const {
        if (step.lines <= 0)
            return;
        const int k = step.first_line << args.line_k_log2;
        const int needed = (step.lines << args.line_k_log2) * sizeof(uint16_t);
        const int bytes = tile::min<int>(needed, (problem.k - k) * sizeof(uint16_t));
        if (tile::lane() == 0)
            ptx::expect_bytes(stage.full(), step.rows * bytes);
        __syncwarp();
        if (tile::lane() < step.rows)
            ptx::load_bytes(ptx::shared_address(stage.a_row(tile::lane())),
                            problem.a.address + (a_row * problem.a.row_stride + k) * sizeof(uint16_t), bytes,
                            stage.full());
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

    const hopper_stream_args &args;
    const gemm_problem &problem;
    const Stage stage;
    int a_row; // the one that this lane copies
};
