// Ends a streaming kernel's tile. The warps' sums meet in its last stage, where each warp's take the place of
// its own codes: a line of 32 sums for each row of a.
#pragma once

#include "kernels/gpu/hopper/stream_share.cuh"
#include "kernels/gpu/portable/epilogue.h"

template <int ROWS> class StreamFinisher {
  public:
    using Share = WarpShare<ROWS>;

    DEVICE StreamFinisher(const Stage &stage, const StageNote &note)
        : args(stage.args), problem(args.problem), note(note),
          shared(reinterpret_cast<float *>(shared_memory + stage.index * STREAM_WEIGHT_BYTES)) {
    }

    // For all multiplying warps together. Leaves the sums at zero.
    DEVICE void finish(int warp, typename Share::Sums &sums) const {
#pragma unroll 1
        for (int done = 0; done < (ROWS > PASS_ROWS ? note.rows : 1); done += PASS_ROWS) {
            done ? ptx::barrier_among<THREADS>() : __syncwarp();
#pragma unroll
            for (int a = 0; a < Share::A_OCTETS; a++) // registers have no run-time index
                if (a * STREAM_OCTET / PASS_ROWS * PASS_ROWS == done)
                    put(warp, a * STREAM_OCTET % PASS_ROWS, sums[a]);
            ptx::fence_for_copy_engine();
            ptx::barrier_among<THREADS>();
            finish_rows(done);
        }
        memset(sums, 0, sizeof sums);
        __syncwarp();
    }

  private:
    static constexpr int THREADS = STREAM_WARPS * tile::WAVE, PASS_ROWS = STREAM_WARP_LINES;

    // Of the sum for one of the stage's lines. Octets change places from row to row, to suit the banks.
    DEVICE float *place(uint32_t row, uint32_t line) const {
        return shared + (line / STREAM_WARP_LINES * PASS_ROWS + row) * STREAM_WARP_LINES +
               (line % STREAM_WARP_LINES ^ row / 2 % 4 * STREAM_OCTET);
    }

    DEVICE void put(int warp, int first_row, const float (&sums)[Share::B_OCTETS][2]) const {
        const uint32_t lane = tile::lane();
#pragma unroll
        for (int b = 0; b < Share::B_OCTETS; b++) {
            float *first = place(lane % 4 * 2, warp * STREAM_WARP_LINES + b * STREAM_OCTET + lane / 4);
            first[first_row * STREAM_WARP_LINES] = sums[b][0];
            first[(first_row + 1) * STREAM_WARP_LINES] = sums[b][1];
        }
    }

    DEVICE void finish_rows(int done) const {
        const int cols = tile_cols(args), rows = tile::min(note.rows - done, PASS_ROWS);
        const int col = tile::thread() * 4 & (cols - 1), cols_log2 = __ffs(cols) - 1;
#pragma unroll 1
        for (int row = tile::thread() * 4 >> cols_log2; row < rows; row += THREADS * 4 >> cols_log2) {
            tile::Quad total = sum_along_k(row, col);
            if (args.swiglu) {
                const tile::Quad up = sum_along_k(row, cols + col);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    total.values[i] *= sigmoid(total.values[i]) * up.values[i];
            }
            if (args.stores_quads)
                store(note.first_row + done + row, note.first_col + col, total);
            else
                Epilogue(problem, 0, note.split)
                    .finish(note.first_row + done + row, note.first_col + col, total);
        }
    }

    // By pairs, and those in the order in which gemm_finish adds splits. So a depth of 2n gives the same bits
    // as n splits of depth 2.
    DEVICE tile::Quad sum_along_k(int row, int col) const {
        const float *first = place(row, col);
        const int next = tile_lines(args) * PASS_ROWS;
        tile::Quad total = {};
#pragma unroll 1
        for (int offset = 0; offset < STREAM_LINES * PASS_ROWS; offset += 2 * next) {
            tile::Quad pair = tile::load_shared<tile::Quad>(first + offset);
            if (args.depth_log2)
                add_scaled(pair, 1, tile::load_shared<tile::Quad>(first + offset + next));
            add_scaled(total, args.codes.gain, pair);
        }
        return total;
    }

    DEVICE void store(int row, int col, const tile::Quad &total) const {
        const gemm_matrix &out = problem.out;
        const int64_t index = note.split * problem.split_stride + row * out.row_stride + col;
        const float *values = total.values;
        if (col < problem.n && out.dtype == KILN_F32)
            tile::store(out.address + index * sizeof(float), total);
        else if (col < problem.n)
            tile::store(out.address + index * sizeof(uint16_t),
                        tile::HalfVector{{narrow_as(out.dtype, values[0], values[1]),
                                          narrow_as(out.dtype, values[2], values[3])}});
    }

    const hopper_stream_args &args;
    const gemm_problem &problem;
    const StageNote note;
    float *const shared;
};
