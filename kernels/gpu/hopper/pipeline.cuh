// The persistent, warp-specialised GEMM that both Hopper kernels are: one thread streams operand tiles into a
// ring of stages with the copy engine, and GROUPS warpgroups multiply them and hand their sums to an
// epilogue.
#pragma once

#include "kernels/gpu/hopper/schedule.cuh"
#include "kernels/gpu/hopper/wgmma.cuh"

extern __shared__ __align__(1024) unsigned char shared_memory[];

struct Control {
    uint64_t full[HOPPER_MAX_STAGES], empty[HOPPER_MAX_STAGES];
    uint32_t verdict;
};
static_assert(sizeof(Control) <= HOPPER_CONTROL_BYTES);

// A position in the ring of stages.
template <int STAGE_BYTES> struct Ring {
    uint32_t control;
    int stages;
    int stage = 0, parity = 0;

    DEVICE uint32_t data() const {
        return ptx::shared_address(shared_memory) + stage * STAGE_BYTES;
    }
    DEVICE uint32_t full() const {
        return control + offsetof(Control, full) + stage * sizeof(uint64_t);
    }
    DEVICE uint32_t empty() const {
        return control + offsetof(Control, empty) + stage * sizeof(uint64_t);
    }
    DEVICE void advance() {
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

// Loads this block's share of one operand's LINES x 64 tile, for all the blocks that use it.
template <int LINES> struct OperandLoader {
    const hopper_operand &operand;
    uint32_t offset; // in a stage
    int first_box_line;
    uint16_t blocks; // 0 when it shares with none
    uint64_t policy;

    DEVICE OperandLoader(const hopper_operand &operand, uint32_t offset, int sharers, int seat, int rank_step,
                         bool read_once)
        : operand(operand), offset(offset),
          first_box_line(seat * ((operand.transposed ? HOPPER_STEP_K : LINES) >> (__ffs(sharers) - 1))),
          blocks(0), policy(ptx::cache_policy(read_once)) {
        for (int i = 0; sharers > 1 && i < sharers; i++)
            blocks |= 1 << (ptx::cluster_rank() + (i - seat) * rank_step);
    }

    template <class Action>
    DEVICE void for_each_box(const Tile &at, int line, int step, Action action) const {
        int k = (at.first_step + step) * HOPPER_STEP_K;
        if (!operand.transposed)
            return action(first_box_line, at.in(operand, k, line + first_box_line));
#pragma unroll
        for (int part = 0; part < LINES; part += 64)
            action(part + first_box_line, at.in(operand, line + part, k + first_box_line));
    }

    template <class Ring> DEVICE void load(const Ring &ring, const Tile &at, int line, int step) const {
        for_each_box(at, line, step, [&](int box_line, ptx::Coordinates from) {
            uint32_t to = ring.data() + offset + box_line * HOPPER_LINE_BYTES;
            if (blocks)
                ptx::multicast_box(to, operand.map, from, ring.full(), blocks, policy);
            else
                ptx::load_box(to, operand.map, from, ring.full(), policy);
        });
    }

    DEVICE void prefetch(const Tile &at, int line, int step) const {
        for_each_box(at, line, step,
                     [&](int, ptx::Coordinates from) { ptx::prefetch_box(operand.map, from); });
    }
};

template <int GROUPS, int Q, bool A_ON_P> struct Pipeline {
    static constexpr int P = GROUPS * HOPPER_GROUP_P, CONSUMERS = GROUPS * HOPPER_GROUP_THREADS,
                         THREADS = CONSUMERS + tile::WAVE;
    static constexpr int STAGE_BYTES = (P + Q) * HOPPER_LINE_BYTES;
    using Sums = float[Q / 2];
    using Stages = Ring<STAGE_BYTES>;
    using Tiles = Schedule<P, Q, A_ON_P>;

    // `finish(tile, sums)` runs in every consumer thread.
    template <class Finish>
    static DEVICE void run(const gate &gate, const hopper_gemm_args &args, Finish finish) {
        Control &control = *reinterpret_cast<Control *>(shared_memory + args.control_offset);
        Stages ring = {ptx::shared_address(&control), args.stages};
        const bool in_cluster = args.cluster_p * args.cluster_q * args.cluster_k > 1;
        if (tile::thread() == CONSUMERS) {
            ptx::prefetch_map(args.p.map);
            ptx::prefetch_map(args.q.map);
            control.verdict = 0;
        }
        if (tile::thread() < args.stages) {
            ptx::barrier_init(ptx::shared_address(&control.full[tile::thread()]), 1);
            ptx::barrier_init(ptx::shared_address(&control.empty[tile::thread()]),
                              CONSUMERS / tile::WAVE * args.cluster_p * args.cluster_q);
            ptx::publish_barriers();
        }
        Tiles tiles(gate, args, ptx::shared_address(&control.verdict));
        if (args.cluster_p * args.cluster_q > 1)
            ptx::cluster_barrier();
        else
            tile::barrier();

        // Telling the compiler that a warp's role is uniform keeps its addresses in uniform registers.
        const int warp = __shfl_sync(~0u, tile::wave(), 0);
        if (!tiles.has_tile()) {
            tile::wait_for_inputs(); // or the kernel behind would not wait for the one ahead
        } else if (warp == CONSUMERS / tile::WAVE) {
            if (ptx::elect_one())
                produce(gate, args, tiles, ring);
        } else {
            consume(gate, args, tiles, ring, warp / 4, finish);
            if (in_cluster) // peers may still signal this block or read its sums
                ptx::cluster_rendezvous();
        }
    }

  private:
    static DEVICE void produce(const gate &gate, const hopper_gemm_args &args, Tiles tiles, Stages ring) {
        const Seat seat(args);
        const OperandLoader<P> p(args.p, 0, args.cluster_q, seat.q, args.cluster_p,
                                 !A_ON_P && args.problem.m <= Q * args.cluster_q);
        const OperandLoader<Q> q(args.q, P * HOPPER_LINE_BYTES, args.cluster_p, seat.p, 1,
                                 A_ON_P && args.problem.m <= P * args.cluster_p);
        Tile at = tiles.current();

        // Weights cannot come from the kernel ahead, so they fill the stages while it still runs.
        const int primed = tile::min(at.steps, args.stages);
        auto prime = [&](bool weights) {
            Stages stage = ring;
#pragma unroll 1
            for (int step = 0; step < primed; step++, stage.advance()) {
                if (weights)
                    ptx::arrive_expecting(stage.full(), STAGE_BYTES);
                if (bool(args.p.is_weights) == weights)
                    p.load(stage, at, at.p, step);
                if (bool(args.q.is_weights) == weights)
                    q.load(stage, at, at.q, step);
            }
            return stage;
        };
        prime(true);
#pragma unroll 1
        for (int step = primed; step < tile::min(at.steps, primed + args.prefetch_steps); step++)
            A_ON_P ? q.prefetch(at, at.q, step) : p.prefetch(at, at.p, step);
        tile::wait_for_inputs();
        if (args.early)
            tile::start_next_kernel();
        ring = prime(false);
        if ((at.steps > primed || tiles.has_rounds()) && is_behind_a_stop(gate))
            return;

        for (int step = primed;; step = 0, at = tiles.current()) {
#pragma unroll 1
            for (; step < at.steps; step++, ring.advance()) {
                ptx::wait_for_phase(ring.empty(), ring.parity ^ 1);
                ptx::arrive_expecting(ring.full(), STAGE_BYTES);
                p.load(ring, at, at.p, step);
                q.load(ring, at, at.q, step);
            }
            if (!tiles.advance(ptx::cluster_rank() == 0))
                break;
        }
        // Only now, so that the next kernel's first loads fill the time in which this one drains.
        tile::start_next_kernel();
    }

    template <class Finish>
    static DEVICE void consume(const gate &gate, const hopper_gemm_args &args, Tiles tiles, Stages ring,
                               int group, Finish finish) {
        const Seat seat(args);
        // Lane i of each warp tells the plane's block i when a stage is free.
        const uint32_t to_peer =
            ptx::in_block(ring.control, seat.k * seat.plane + (tile::lane() & (seat.plane - 1))) -
            ring.control;
        auto release = [&](uint32_t empty) {
            if (tile::lane() < seat.plane)
                ptx::arrive_in_cluster(empty + to_peer);
        };
        Tile at = tiles.current();
        tile::wait_for_inputs();
        if (is_behind_a_stop(gate)) {
            for (int step = tile::min(at.steps, args.stages); step > 0; step--, ring.advance())
                ptx::wait_for_phase(ring.full(), ring.parity);
            return;
        }
        for (;; at = tiles.current()) {
            Sums sums = {};
            if (args.problem.b.dtype == KILN_F16)
                multiply_any_layout<KILN_F16>(args, sums, ring, group, at.steps, release);
            else
                multiply_any_layout<KILN_BF16>(args, sums, ring, group, at.steps, release);
            finish(at, sums);
            if (!tiles.advance(false))
                break;
        }
        ptx::wait_for_stores<0>();
    }

    // Dtype and layouts are part of the instruction, but the loop around it is small enough to have once for
    // each.
    template <kiln_dtype D, class... Rest>
    static DEVICE void multiply_any_layout(const hopper_gemm_args &args, Rest &...rest) {
        if (A_ON_P && args.q.transposed)
            args.p.transposed ? multiply<D, true, A_ON_P>(rest...) : multiply<D, false, A_ON_P>(rest...);
        else
            args.p.transposed ? multiply<D, true, false>(rest...) : multiply<D, false, false>(rest...);
    }

    template <kiln_dtype D, bool P_TRANSPOSED, bool Q_TRANSPOSED, class Release>
    static DEVICE void multiply(Sums &sums, Stages &ring, int group, int steps, Release release) {
        uint32_t previous = 0;
        wgmma::pin(sums);
#pragma unroll 1
        for (int step = 0; step < steps; step++, ring.advance()) {
            uint64_t p = wgmma::describe(ring.data() + group * HOPPER_GROUP_P * HOPPER_LINE_BYTES);
            uint64_t q = wgmma::describe(ring.data() + P * HOPPER_LINE_BYTES);
            ptx::wait_for_phase(ring.full(), ring.parity);
            wgmma::begin();
#pragma unroll
            for (int i = 0; i < HOPPER_STEP_K / 16; i++)
                wgmma::multiply<D, P_TRANSPOSED, Q_TRANSPOSED>(sums, p + i * wgmma::K_ADVANCE<P_TRANSPOSED>,
                                                               q + i * wgmma::K_ADVANCE<Q_TRANSPOSED>);
            wgmma::commit();
            wgmma::wait<1>();
            if (step > 0)
                release(previous);
            previous = ring.empty();
        }
        wgmma::wait<0>();
        wgmma::pin(sums);
        if (steps > 0)
            release(previous);
    }
};

#define HOPPER_KERNEL(name, Kernel, groups, q, blocks)                                                       \
    extern "C" __global__ void __launch_bounds__((groups)*HOPPER_GROUP_THREADS + tile::WAVE, blocks)         \
        name(KERNEL_ARG(gate) gate, KERNEL_ARG(hopper_gemm_args) args) {                                     \
        Kernel<groups, q>(gate, args);                                                                       \
    }
