// One thread streams one operand's LINES x 64 tiles into the ring: its block's share, for all blocks that use
// it.
#pragma once

#include "kernels/gpu/hopper/ring.cuh"
#include "kernels/gpu/hopper/schedule.cuh"

struct NoFetcher {

    static DEVICE void after_step(const hopper_gemm_args &, const Tile &, int) {
    }
};

// The map of a PAIRED operand counts groups of HOPPER_PAIRED_LINES along its last axis. A Fetcher asks for
// what the epilogue will read, at the pace of the ring.
template <int LINES, bool ON_P, int STAGE_OFFSET, bool PAIRED = false, class Fetcher = NoFetcher>
class Producer {
  public:
    DEVICE explicit Producer(const hopper_gemm_args &args)
        : args(args), operand(ON_P ? args.p : args.q), map(ON_P ? args.p_map : args.q_map),
          policy(ptx::cache_policy(operand.is_read_once)) {
        const Seat seat(args);
        const int place = ON_P ? seat.q : seat.p;
        first_box_line = place * ((operand.transposed ? HOPPER_STEP_K : LINES) >> operand.sharers_log2);
        sharers = operand.sharer_ranks
                  << (ptx::cluster_rank() - (ON_P ? place << args.q.sharers_log2 : place));
    }

    // The one that `leads` speaks for its block.
    template <class Tiles, class Stages>
    DEVICE void run(const gate &gate, Tiles tiles, Stages ring, bool leads) const {
        Tile at = tiles.current();
        // Weights cannot come from the kernel ahead, so they fill the stages while it still runs.
        if (!operand.is_weights)
            tile::wait_for_inputs();
        int begin = 0, end = tile::min<int>(at.steps, args.stages);
        for (bool is_priming = true;; is_priming = false) {
            const int cue = leads && tiles.is_last() ? max(at.steps - args.schedule.lead, 0) : -1;
            load_steps(ring, at, begin, end, cue);
            if (is_priming) {
                tile::wait_for_inputs();
                if ((end == at.steps && !tiles.has_rounds()) || is_behind_a_stop(gate))
                    break;
                begin = end;
            } else if (tiles.advance(leads && ptx::cluster_rank() == 0)) {
                at = tiles.current();
                begin = 0;
            } else {
                break;
            }
            end = at.steps;
        }
        if (!leads)
            return;
        // Without a lead only now, so that the next kernel's first loads fill the time in which this drains.
        tile::start_next_kernel();
        // The block must outlive its peers' signals to it.
#pragma unroll 1
        for (int left = Seat(args).plane > 1 ? args.stages : 0; left > 0; left--, ring.advance())
            ptx::wait_for_phase(ring.empty(), ring.parity ^ 1);
    }

  private:
    template <class Stages>
    DEVICE void load_steps(Stages &ring, const Tile &at, int begin, int end, int cue) const {
        if (!PAIRED && LINES % 64 == 0 && operand.transposed)
            operand.sharers_log2 ? load_steps<true, true>(ring, at, begin, end, cue)
                                 : load_steps<true, false>(ring, at, begin, end, cue);
        else
            operand.sharers_log2 ? load_steps<false, true>(ring, at, begin, end, cue)
                                 : load_steps<false, false>(ring, at, begin, end, cue);
    }

    template <bool TRANSPOSED, bool SHARED_BY_PEERS, class Stages>
    DEVICE void load_steps(Stages &ring, const Tile &at, int begin, int end, int cue) const {
        const int line = ON_P ? at.p : at.q, k_end = (at.first_step + end) * HOPPER_STEP_K;
        const int cue_k = (at.first_step + cue) * HOPPER_STEP_K;
#pragma unroll 1
        for (int k = (at.first_step + begin) * HOPPER_STEP_K; k < k_end; k += HOPPER_STEP_K, ring.advance()) {
            ptx::wait_for_phase(ring.empty(), ring.parity ^ 1);
            if (k == cue_k)
                tile::start_next_kernel();
            ptx::arrive_expecting(ring.full(), operand.stage_bytes);
#pragma unroll
            for (int part = 0; part < (TRANSPOSED ? LINES : 1); part += 64) {
                uint32_t to = ring.data() + STAGE_OFFSET + (part + first_box_line) * HOPPER_LINE_BYTES;
                ptx::Coordinates from = TRANSPOSED
                                            ? at.at(operand.batch_axes, line + part, k + first_box_line)
                                            : at.at(operand.batch_axes, k, line + first_box_line);
                if constexpr (PAIRED)
                    from = {k,
                            0,
                            {0, at.batch * args.paired_groups_apart +
                                    (line + first_box_line) / HOPPER_PAIRED_LINES}};
                if (SHARED_BY_PEERS)
                    ptx::multicast_box(to, map, from, ring.full(), sharers, policy);
                else
                    ptx::load_box(to, map, from, ring.full(), policy);
            }
            Fetcher::after_step(args, at, k / HOPPER_STEP_K - at.first_step);
        }
    }

    const hopper_gemm_args &args;
    const hopper_operand &operand;
    const tensor_map &map;
    uint64_t policy;
    int first_box_line;
    uint16_t sharers;
};
