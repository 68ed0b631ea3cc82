// Few rows against streamed weights of 4, 8 or 16 bits, alone or in groups. A sum's order depends on how k is
// dealt to warps and splits, and not on the rows.
#include "kernels/gpu/hopper/stream_feeder.cuh"
#include "kernels/gpu/hopper/stream_product.cuh"
#include "kernels/gpu/portable/epilogue.h"

template <int ROWS> class Stream {
  public:
    static DEVICE void run(const gate &gate, const hopper_stream_args &args) {
        const int warp = __shfl_sync(~0u, tile::wave(), 0), index = warp - STREAM_WARPS;
        const uint32_t round = first_round(gate, tile::block());
        if (index >= 0 && ptx::elect_one())
            set_up(args, index);
        tile::barrier();
        if (index < 0) {
            if constexpr (MOVES_REGISTERS)
                ptx::grow_registers<CONSUMER_REGISTERS>();
            consume(gate, args, warp);
        } else {
            if constexpr (MOVES_REGISTERS)
                ptx::shrink_registers<FEEDER_REGISTERS>();
            if (index < args.layout.stages)
                Feeder<ROWS>(args, index).run(gate, round);
        }
    }

  private:
    static constexpr int THREADS = STREAM_WARPS * tile::WAVE;
    static constexpr bool MOVES_REGISTERS = ROWS > 32;
    static constexpr int CONSUMER_REGISTERS = 208, FEEDER_REGISTERS = 88; // three groups start with 168 each
    using Product = WarpProduct<ROWS>;
    using Sums = typename Product::Sums;

    static DEVICE void set_up(const hopper_stream_args &args, int index) {
        const Stage stage = {args, index};
        if (index == 0) {
            ptx::prefetch_map(args.b_map);
            stream_control(args).verdict = 0;
        }
        ptx::barrier_init(stage.full(), 1);
        ptx::barrier_init(stage.empty(), STREAM_WARPS);
        ptx::publish_barriers();
    }

    static DEVICE void consume(const gate &gate, const hopper_stream_args &args, int warp) {
        tile::wait_for_inputs();
        if (is_behind_a_stop(gate)) { // the block must outlive the copies that it began beforehand
            for (int index = 0; index < args.layout.stages; index++)
                ptx::wait_for_phase(Stage{args, index}.full(), 0);
            return;
        }
        Sums sums = {};
        for (StageCursor stage = {{args, 0}};;) {
            stage.wait();
            if (!stage.note().rows) {
                if (tile::thread() == 0)
                    save_rounds(gate, tile::block(), stage.note().round);
                return;
            }
            Product(stage, warp).add_stages(sums);
            const StageNote note = stage.note();
            stage.release();
            if (note.ends_tile)
                finish_tile(args, note, warp, sums);
        }
    }

    // The warps' sums meet in shared memory, 8 rows at a time. Leaves them at zero.
    static DEVICE void finish_tile(const hopper_stream_args &args, const StageNote &note, int warp,
                                   Sums &sums) {
        float *shared = reinterpret_cast<float *>(shared_memory + args.layout.sums);
        float *mine =
            shared + tile::lane() % 4 * 2 * STREAM_SUMS_PITCH + warp * STREAM_WARP_LINES + tile::lane() / 4;
#pragma unroll 1
        for (int done = 0; done < note.rows; done += STREAM_OCTET) {
            ptx::barrier_among<THREADS>();
#pragma unroll
            for (int a = 0; a < Product::A_OCTETS; a++) { // registers have no run-time index
                if (a * STREAM_OCTET != done)
                    continue;
#pragma unroll
                for (int i = 0; i < 2 * Product::B_OCTETS; i++)
                    mine[i % 2 * STREAM_SUMS_PITCH + i / 2 * STREAM_OCTET] = sums[a][i / 2][i % 2];
            }
            ptx::barrier_among<THREADS>();
            finish_rows(args, note, shared, done);
        }
        memset(sums, 0, sizeof sums);
    }

    // A warp for each row, with its lanes along the tile.
    static DEVICE void finish_rows(const hopper_stream_args &args, const StageNote &note, const float *shared,
                                   int done) {
        static_assert(STREAM_WARPS == STREAM_OCTET);
        if (done + tile::wave() >= note.rows)
            return;
        const float *row = shared + tile::wave() * STREAM_SUMS_PITCH;
        const Epilogue epilogue(args.problem, 0, note.split);
#pragma unroll 1
        for (int col = tile::lane() * 4; col < tile_cols(args); col += tile::WAVE * 4) {
            tile::Quad total = sum_along_k(args, row + col);
            if (args.swiglu) {
                const tile::Quad up = sum_along_k(args, row + tile_cols(args) + col);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    total.values[i] *= sigmoid(total.values[i]) * up.values[i];
            }
            epilogue.finish(note.first_row + done + tile::wave(), note.first_col + col, total);
        }
    }

    // In the order in which gemm_finish adds splits.
    static DEVICE tile::Quad sum_along_k(const hopper_stream_args &args, const float *first) {
        tile::Quad total = {};
#pragma unroll 1
        for (int offset = 0; offset < STREAM_LINES; offset += tile_lines(args))
            add_scaled(total, 1, tile::load_shared<tile::Quad>(first + offset));
        return total;
    }
};

#define STREAM_KERNEL(rows, blocks)                                                                          \
    KERNEL(hopper_stream_##rows, STREAM_THREADS, blocks, hopper_stream_args, Stream<rows>::run)
STREAM_KERNEL(8, 2)
STREAM_KERNEL(16, 1)
STREAM_KERNEL(32, 1)
STREAM_KERNEL(64, 1)
