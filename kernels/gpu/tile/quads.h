// Products 16 deep whose own operand, in chain.h's sense, is made in registers, and copies to shared memory
// that run beside them. A quad is four neighbours along k. In namespace tile:
//
//   Quads, LANE_QUADS, first_quad()     the neighbouring quads that a lane holds of a line
//   OTHER_LINES                         of the other operand: a lane holds part of line slab_row(0)
//   OwnSums, OWN_SUMS                   a lane's sums, which lie at line_of() and place_of()
//   multiply_quads<D>(sums, own, other) sums[line][place] += own[line] . other[place]
//   PADS_QUADS                          whether its operands take twice the registers, for zeros
//   ADDS_BF16_PAIRS                     whether add2 is one instruction for bf16 too
//   look_up_bytes()                     four of two words' eight bytes, named by the bytes of a third
//   bytes_from()                        four in a row of them, from a position modulo 4
//   sync_wave()                         barrier() for a wave
//   VectorCopy                          start() reads device memory, and land() writes shared memory
//   COPIES_DIRECTLY                     whether start() already writes it, so that the place must be free
//   end_copies(), await_copies<N>()     close a group of starts; wait for all groups but the last N
//   block_memory<T>()                   a block's shared memory, which on NVIDIA the launch must provide
#pragma once

#include "kernels/gpu/tile/chain.h"

namespace tile {

constexpr int LANE_QUADS = SLAB_VECTORS / OWN_LINES, OTHER_LINES = 16 / OWN_LINES,
              OWN_SUMS = SUMS / OWN_LINES;

struct Quads {
    uint32_t words[2 * LANE_QUADS];
};

DEVICE int first_quad() {
    return slab_k(0) / 8 * LANE_QUADS;
}

} // namespace tile

#ifdef __NVCC__
#include "kernels/gpu/tile/quads_nvidia.h"
#else
#include "kernels/gpu/tile/quads_amd.h"
#endif
