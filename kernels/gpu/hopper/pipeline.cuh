// The persistent, warp-specialised GEMM that both Hopper kernels are: two warps stream the operands into a
// ring of stages with the copy engine, and GROUPS warpgroups multiply them and hand their sums to a Finisher.
#pragma once

#include "kernels/gpu/hopper/cluster_sum.cuh"
#include "kernels/gpu/hopper/halves_product.cuh"
#include "kernels/gpu/hopper/producer.cuh"

// Each consumer thread has a Finisher. For each tile it gets prepare(tile), and then finish(tile, sums)
// unless another block has its warp's total.
// Before that, the Product's add(tile, sums, ring, group, release) uses up the tile's stages.
template <int GROUPS, int Q, class Finisher, bool MAY_HAVE_SPANS = false, bool Q_IS_PAIRED = false,
          class Fetcher = NoFetcher>
class Pipeline {
  public:
    static DEVICE void run(const gate &gate, const hopper_gemm_args &args) {
        run(gate, args, HalvesProduct < P, Q, Finisher::A_ON_P && Q % 64 == 0 > {args});
    }

    template <class Product>
    static DEVICE void run(const gate &gate, const hopper_gemm_args &args, const Product &product) {
        Control &control = *reinterpret_cast<Control *>(shared_memory + args.control_offset);
        // Telling the compiler that a warp's role is uniform keeps its addresses in uniform registers.
        const int warp = __shfl_sync(~0u, tile::wave(), 0);
        set_up(args, control, warp);
        const Tiles tiles(gate, args, ptx::shared_address(&control.verdict));
        const Stages ring = {ptx::shared_address(&control), int(args.stages)};
        Seat(args).plane > 1 ? ptx::cluster_rendezvous() : tile::barrier();

        if (!tiles.has_tile()) {
            tile::wait_for_inputs(); // or the kernel behind would not wait for the one ahead
        } else if (warp < CONSUMER_WARPS) {
            if constexpr (GROUPS > 1)
                ptx::grow_registers<CONSUMER_REGISTERS>();
            consume(gate, args, product, tiles, ring, warp);
        } else {
            if constexpr (GROUPS > 1)
                ptx::shrink_registers<PRODUCER_REGISTERS>();
            if (warp == CONSUMER_WARPS && ptx::elect_one())
                Producer<P, true, 0, false, Fetcher>(args).run(gate, tiles, ring, !Finisher::A_ON_P);
            else if (warp == CONSUMER_WARPS + 1 && ptx::elect_one())
                Producer<Q, false, P * HOPPER_LINE_BYTES, Q_IS_PAIRED>(args).run(gate, tiles, ring,
                                                                                 Finisher::A_ON_P);
        }
    }

  private:
    static constexpr int P = GROUPS * HOPPER_GROUP_P, CONSUMER_WARPS = P / HOPPER_WARP_P, PRODUCERS = 2;
    static constexpr int CONSUMER_REGISTERS = 232,
                         PRODUCER_REGISTERS = 40; // three groups start with 168 each
    using Sums = float[Q / 2];
    using Stages = Ring<(P + Q) * HOPPER_LINE_BYTES>;
    using Tiles = Schedule<P, Q, MAY_HAVE_SPANS>;

    // A warp initialises barriers one at a time, so all warps share the work.
    static DEVICE void set_up(const hopper_gemm_args &args, Control &control, int warp) {
        constexpr int WARPS = HOPPER_THREADS(GROUPS) / tile::WAVE;
        constexpr int MOST_STAGES = HOPPER_MAX_SHARED_KIB * 1024 / ((P + Q) * HOPPER_LINE_BYTES);
        constexpr int EACH =
            ((MOST_STAGES < HOPPER_MAX_STAGES ? MOST_STAGES : HOPPER_MAX_STAGES) + WARPS - 1) / WARPS;
        static_assert(EACH * WARPS <= HOPPER_MAX_STAGES &&
                      WARPS <= sizeof control.sums_arrived / sizeof(uint64_t));
        if (ptx::elect_one()) {
            if (warp == CONSUMER_WARPS || warp == CONSUMER_WARPS + 1)
                ptx::prefetch_map(warp == CONSUMER_WARPS ? args.p_map : args.q_map);
#pragma unroll
            for (int i = 0; i < EACH; i++) {
                ptx::barrier_init(ptx::shared_address(&control.full[warp + i * WARPS]), PRODUCERS);
                ptx::barrier_init(ptx::shared_address(&control.empty[warp + i * WARPS]),
                                  CONSUMER_WARPS * Seat(args).plane);
            }
            ptx::barrier_init(ptx::shared_address(&control.sums_arrived[warp]), 1);
            if (warp == 0)
                control.verdict = 0;
            ptx::publish_barriers();
        }
        __syncwarp();
    }

    template <class Product>
    static DEVICE void consume(const gate &gate, const hopper_gemm_args &args, const Product &product,
                               Tiles tiles, Stages ring, int warp) {
        const Seat seat(args);
        // Lane i of each warp tells the plane's block i when a stage is free.
        const uint32_t to_peer =
            ptx::in_block(ring.control, seat.k * seat.plane + (tile::lane() & (seat.plane - 1))) -
            ring.control;
        auto release = [&](uint32_t empty) {
            if (tile::lane() < seat.plane)
                ptx::arrive_in_cluster(empty + to_peer);
        };
        Finisher finisher(args);
        Tile at = tiles.current();
        finisher.prepare(at);
        tile::wait_for_inputs();
        if (is_behind_a_stop(gate)) { // the stages that were filled beforehand still have to be given back
#pragma unroll 1
            for (int left = tile::min<int>(at.steps, args.stages); left > 0; left--, ring.advance()) {
                ptx::wait_for_phase(ring.full(), ring.parity);
                release(ring.empty());
            }
            return;
        }
        for (;;) {
            Sums sums = {};
            product.add(at, sums, ring, warp / 4, release);
            if (args.schedule.cluster_k.value > 1 && !sum_over_cluster(args, ring.control, warp, sums))
                return;
            if (args.staging_reuses_stages) // other warps may still be reading them
                ptx::barrier_among<GROUPS * HOPPER_GROUP_THREADS>();
            finisher.finish(at, sums);
            if (!tiles.advance(false))
                break;
            at = tiles.current();
            finisher.prepare(at);
        }
        ptx::wait_for_stores<0>();
    }
};

// `blocks` is how many of them the registers must let a multiprocessor hold.
#define HOPPER_KERNEL(name, Finisher, groups, q, blocks)                                                     \
    KERNEL(name, HOPPER_THREADS(groups), blocks, hopper_gemm_args, Pipeline<groups, q, Finisher<q>>::run)
