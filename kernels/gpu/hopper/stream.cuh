// Few rows against streamed weights of 4, 8 or 16 bits, alone or in groups. A sum's order depends on the
// depth and the splits, and not on the rows.
#pragma once

#include "kernels/gpu/hopper/stream_feeder.cuh"
#include "kernels/gpu/hopper/stream_finisher.cuh"

template <int ROWS, class Product> class Stream {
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
                Feeder<ROWS, Product::A_IS_ARRANGED>(args, index).run(gate, round);
        }
    }

  private:
    static constexpr bool MOVES_REGISTERS = ROWS > 32;
    static constexpr int CONSUMER_REGISTERS = 208, FEEDER_REGISTERS = 88; // three groups start with 168 each

    static DEVICE void set_up(const hopper_stream_args &args, int index) {
        const Stage stage = {args, index};
        if (index == 0) {
            ptx::prefetch_map(args.b_map);
            if (Product::A_IS_ARRANGED)
                ptx::prefetch_map(args.a_map);
            stream_control(args).verdict = 0;
        }
        ptx::barrier_init(stage.full(), 1);
        ptx::barrier_init(stage.empty(), STREAM_WARPS);
        ptx::barrier_init(stage.primed(), 1);
        ptx::publish_barriers();
    }

    static DEVICE void consume(const gate &gate, const hopper_stream_args &args, int warp) {
        StageCursor stage = {{args, 0}};
        const Product product(stage, warp);
        tile::wait_for_inputs();
        if (__any_sync(
                ~0u, is_behind_a_stop(gate))) { // the block must outlive the copies that it began beforehand
            for (int index = 0; index < args.layout.stages; index++)
                ptx::wait_for_phase(Stage{args, index}.full(), 0);
            return;
        }
        typename Product::Sums sums = {};
        for (;;) {
            stage.wait();
            if (__any_sync(~0u, !stage.note().rows)) {
                if (tile::thread() == 0)
                    save_rounds(gate, tile::block(), stage.note().round);
                return;
            }
            product.add_stages(sums);
            const StageNote note = stage.note();
            if (__any_sync(~0u, note.ends_tile))
                StreamFinisher<ROWS>(stage, note).finish(warp, sums);
            stage.release();
        }
    }
};

#define STREAM_KERNEL(name, Product, rows)                                                                   \
    KERNEL(name##_##rows, STREAM_THREADS, 1, hopper_stream_args, Stream<rows, Product<rows>>::run)
