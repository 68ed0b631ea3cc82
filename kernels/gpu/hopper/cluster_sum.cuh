// Adds up the sums of a cluster's blocks along k, in rank order. Warp w's sums all go to the block whose k is
// w modulo their number, into memory that held the stages.
#pragma once

#include "kernels/gpu/hopper/ring.cuh"
#include "kernels/gpu/hopper/schedule.cuh"

template <int COUNT> constexpr int WARP_SUMS_BYTES = tile::WAVE *COUNT * sizeof(float);

// Returns whether this warp now holds a total.
template <int COUNT>
DEVICE bool sum_over_cluster(const hopper_gemm_args &args, uint32_t control, int warp, float (&sums)[COUNT]) {
    constexpr int QUAD_PITCH = tile::WAVE * sizeof(tile::Quad);
    const Seat seat(args);
    const int blocks = args.schedule.cluster_k.value;
    uint32_t owner = warp, slot = take(owner, args.schedule.cluster_k);
    const int parts = slot * blocks * WARP_SUMS_BYTES<COUNT> + tile::lane() * sizeof(tile::Quad);
    const int mine = parts + seat.k * WARP_SUMS_BYTES<COUNT>;
    const uint32_t arrived = control + offsetof(Control, sums_arrived) + slot * sizeof(uint64_t);
    auto quad_at = [](int offset, int i) {
        return reinterpret_cast<tile::Quad *>(shared_memory + offset + i / 4 * QUAD_PITCH);
    };

    ptx::cluster_rendezvous(); // every block is done with its stages
    if (owner != seat.k) {
        const int rank = ptx::cluster_rank() + (owner - seat.k) * seat.plane;
        const uint32_t to = ptx::in_block(ptx::shared_address(shared_memory) + mine, rank),
                       signal = ptx::in_block(arrived, rank);
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            ptx::send_quad(to + i / 4 * QUAD_PITCH, sums + i, signal);
        return false;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        *quad_at(mine, i) = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
        sums[i] = sums[i + 1] = sums[i + 2] = sums[i + 3] = 0;
    }
    if (tile::lane() == 0)
        ptx::arrive_expecting(arrived, (blocks - 1) * WARP_SUMS_BYTES<COUNT>);
    ptx::wait_for_phase(arrived, 0);
#pragma unroll 1
    for (int k = 0; k < blocks; k++) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            const tile::Quad part = *quad_at(parts + k * WARP_SUMS_BYTES<COUNT>, i);
#pragma unroll
            for (int e = 0; e < 4; e++)
                sums[i + e] += part.values[e];
        }
    }
    return true;
}
