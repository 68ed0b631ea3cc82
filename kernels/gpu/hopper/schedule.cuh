// Which tiles a block of a Hopper GEMM takes, and how its cluster agrees to stop for a yield.
#pragma once

#include "kernels/gpu/hopper/gemm_args.h"
#include "kernels/gpu/hopper/ptx.cuh"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/matrix.h"

// A block's place in its cluster. Ranks count along P, then Q, then k.
struct Seat {
    int p, q, k;
    int plane; // the blocks that share operands: those with the same k

    DEVICE explicit Seat(const hopper_gemm_args &args) : plane(args.cluster_p * args.cluster_q) {
        uint32_t rank = ptx::cluster_rank();
        p = rank & (args.cluster_p - 1);
        q = (rank & (plane - 1)) >> (__ffs(args.cluster_p) - 1);
        k = rank >> (__ffs(plane) - 1);
    }
};

struct Tile {
    int p, q; // its first line of each operand
    int first_step, steps;
    int split, batch;
    int batch_axes[HOPPER_MAP_BATCH_RANK];

    DEVICE ptx::Coordinates in(const hopper_operand &operand, int inner, int outer) const {
        return {
            inner, outer, {batch_axes[0] & operand.batch_masks[0], batch_axes[1] & operand.batch_masks[1]}};
    }
};

template <int P, int Q, bool A_ON_P> class Schedule {
  public:
    uint32_t round;

    // `verdict` is a word of shared memory that starts at 0.
    DEVICE Schedule(const gate &gate, const hopper_gemm_args &args, uint32_t verdict)
        : round(first_round(gate, ptx::cluster_index())), gate_(gate), args(args), seat(args),
          verdict(verdict) {
        const gemm_problem &problem = args.problem;
        uint32_t rows = live_rows(problem);
        along_p = tile::divide_up<uint32_t>(A_ON_P ? rows : problem.n, P * args.cluster_p);
        along_q = tile::divide_up<uint32_t>(A_ON_P ? problem.n : rows, Q * args.cluster_q);
        tiles = along_p * along_q * problem.split_k * uint32_t(problem.batch);
    }

    DEVICE bool has_tile() const {
        return ptx::cluster_index() + uint64_t{round} * args.workers < tiles;
    }

    DEVICE bool has_rounds() const {
        return tiles > args.workers;
    }

    DEVICE Tile current() const {
        uint32_t index = ptx::cluster_index() + round * args.workers;
        uint32_t matrix = index / (along_p * along_q);
        index -= matrix * along_p * along_q;
        uint32_t band = index / (args.band * along_q);
        index -= band * args.band * along_q;
        uint32_t height = tile::min<uint32_t>(args.band, along_p - band * args.band);
        uint32_t p = band * args.band + index % height, q = index / height;
        if (band % 2) // turning round reuses what the last band left in the L2
            q = along_q - 1 - q;

        Tile at;
        at.p = (p * args.cluster_p + seat.p) * P;
        at.q = (q * args.cluster_q + seat.q) * Q;
        at.split = at.batch = at.batch_axes[0] = at.batch_axes[1] = 0;
        if (matrix) {
            at.split = matrix % args.problem.split_k;
            at.batch = matrix / args.problem.split_k;
            at.batch_axes[0] = uint32_t(at.batch) % args.inner_batch;
            at.batch_axes[1] = uint32_t(at.batch) / args.inner_batch;
        }
        int split_end =
            tile::min((at.split + 1) * args.split_steps, tile::divide_up<int>(args.problem.k, HOPPER_STEP_K));
        at.first_step = at.split * args.split_steps + seat.k * args.block_steps;
        at.steps = max(0, tile::min(args.block_steps, split_end - at.first_step));
        return at;
    }

    // Moves to the next round and says whether it runs. One thread of the cluster `decides`; the others wait
    // for its word, which is twice the latest round that runs, plus 1 once no more will.
    DEVICE bool advance(bool decides) {
        round++;
        if (decides && has_rounds())
            save_rounds(gate_, ptx::cluster_index(), round);
        if (!has_tile())
            return false;
        if (decides) {
            uint32_t word = stops_for_yield(gate_) ? 2 * round - 1 : 2 * round;
            for (int rank = 0; rank < seat.plane; rank++)
                ptx::store_cluster_word(ptx::in_block(verdict, rank), word);
        }
        uint32_t word;
        do
            word = ptx::load_shared_word(verdict);
        while (word < 2 * round - 1);
        return word >= 2 * round;
    }

  private:
    const gate &gate_;
    const hopper_gemm_args &args;
    Seat seat;
    uint32_t verdict;
    uint32_t along_p, along_q, tiles;
};
