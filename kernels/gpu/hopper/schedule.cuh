// Which tiles a block of a Hopper GEMM takes, and how its cluster agrees to stop for a yield.
#pragma once

#include "kernels/gpu/hopper/gemm_args.h"
#include "kernels/gpu/hopper/ptx.cuh"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/matrix.h"
#include "kernels/ops/quant_gemm_problem.h"

// Returns the quotient and leaves the remainder.
DEVICE uint32_t take(uint32_t &value, const divisor &by) {
    uint32_t quotient = uint32_t(uint64_t{value} * by.multiplier >> by.shift);
    value -= quotient * by.value;
    return quotient;
}

// A block's place in its cluster.
struct Seat {
    int plane; // how many blocks share operands: those with the same k
    int p, q, k;

    DEVICE explicit Seat(const hopper_gemm_args &args)
        : plane(1 << (args.p.sharers_log2 + args.q.sharers_log2)),
          p(ptx::cluster_rank() & ((1 << args.q.sharers_log2) - 1)),
          q((ptx::cluster_rank() & (plane - 1)) >> args.q.sharers_log2),
          k(ptx::cluster_rank() >> (args.p.sharers_log2 + args.q.sharers_log2)) {
    }
};

struct Tile {
    int p, q;         // its first line of each operand
    int own_p, own_q; // lines before these belong to the tile before: see last_start
    int end_row;      // of the matrix or the span
    bool is_in_span;
    int first_step, steps;
    int split, batch, inner_batch, outer_batch;

    DEVICE ptx::Coordinates at(int batch_axes, int inner, int outer) const {
        return {inner, outer, {batch_axes & 1 ? inner_batch : 0, batch_axes & 2 ? outer_batch : 0}};
    }
};

template <int P, int Q, bool MAY_HAVE_SPANS> class Schedule {
  public:
    // `verdict` is a word of shared memory that starts at 0.
    DEVICE Schedule(const gate &gate, const hopper_gemm_args &args, uint32_t verdict)
        : gate_(gate), args(args), plan(args.schedule), verdict(verdict),
          round(first_round(gate, ptx::cluster_index())), tiles(plan.tiles) {
        if (plan.band_rows)
            tiles = tile::min(tiles, tile::divide_up<uint32_t>(live_rows(args.problem), plan.band_rows) *
                                         plan.per_band.value);
        if (has_spans()) {
            tile::wait_for_inputs();
            spans = tile::load<uint32_t>(plan.spans + offsetof(span_list, count));
            tiles = is_behind_a_stop(gate) ? 0 : spans * plan.along_q; // the list may not have been written
        }
    }

    DEVICE bool has_tile() const {
        return ptx::cluster_index() + uint64_t{round} * plan.workers < tiles;
    }

    DEVICE bool is_last() const {
        return ptx::cluster_index() + (uint64_t{round} + 1) * plan.workers >= tiles;
    }

    DEVICE bool has_rounds() const {
        return tiles > plan.workers;
    }

    DEVICE Tile current() const {
        if (has_spans())
            return current_in_span();
        const Seat seat(args);
        uint32_t p = ptx::cluster_index() + round * plan.workers;
        uint32_t split = take(p, plan.per_matrix), band = take(p, plan.per_band);
        uint32_t q = take(p, band < plan.whole_bands ? divisor{plan.band} : divisor{plan.last_band});
        if (band % 2) // turning round reuses what the last band left in the L2
            q = plan.along_q - 1 - q;

        Tile at;
        at.end_row = args.problem.m;
        at.is_in_span = false;
        at.own_p = (((band * plan.band.value + p) << args.q.sharers_log2) + seat.p) * P;
        at.own_q = ((q << args.p.sharers_log2) + seat.q) * Q;
        at.p = tile::min(at.own_p, args.p.last_start);
        at.q = tile::min(at.own_q, args.q.last_start);
        uint32_t batch = at.batch = take(split, plan.splits);
        at.outer_batch = take(batch, plan.inner_batch);
        at.inner_batch = batch;
        at.split = split;
        at.first_step = split * plan.split_steps + seat.k * plan.block_steps;
        int split_end = tile::min<int>((split + 1) * plan.split_steps, plan.steps);
        at.steps = max(0, tile::min(plan.block_steps, split_end - at.first_step));
        return at;
    }

    // Moves to the next round and says whether it runs. One thread of the cluster `decides`; the others wait
    // for its word, which is twice the latest round that runs, plus 1 once no more will.
    DEVICE bool advance(bool decides) {
        if (!has_rounds())
            return false;
        round++;
        if (decides)
            save_rounds(gate_, ptx::cluster_index(), round);
        if (!has_tile())
            return false;
        if (decides) {
            uint32_t word = stops_for_yield(gate_) ? 2 * round - 1 : 2 * round;
#pragma unroll 1
            for (int rank = 0; rank < Seat(args).plane; rank++)
                ptx::store_cluster_word(ptx::in_block(verdict, rank), word);
        }
        uint32_t word;
        do
            word = ptx::load_shared_word(verdict);
        while (word < 2 * round - 1);
        return word >= 2 * round;
    }

  private:
    DEVICE bool has_spans() const {
        return MAY_HAVE_SPANS && plan.spans;
    }

    // Such a launch has no splits, and its clusters lie along Q.
    DEVICE Tile current_in_span() const {
        uint32_t index = ptx::cluster_index() + round * plan.workers;
        const uint32_t first = take(index, plan.per_band) * plan.band.value;
        const uint32_t height = tile::min(plan.band.value, spans - first);
        const uint64_t address = plan.spans + sizeof(span_list) + (first + index % height) * sizeof(row_span);
        const row_span span = tile::load<row_span>(address);
        Tile at = {.is_in_span = true, .steps = plan.steps};
        at.p = at.own_p = span.first_row;
        at.end_row = at.p + span.rows;
        at.batch = at.inner_batch = span.group;
        at.own_q = ((index / height << args.p.sharers_log2) + Seat(args).q) * Q;
        at.q = tile::min(at.own_q, args.q.last_start);
        return at;
    }

    const gate &gate_;
    const hopper_gemm_args &args;
    const hopper_schedule &plan;
    uint32_t verdict, round, tiles, spans;
};
