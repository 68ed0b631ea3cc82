// Chained products: one product's sums become the next one's operand without leaving their registers. The
// lines of that operand are a lane's *own*, and it holds parts of only OWN_LINES of them. In namespace tile:
//
//   multiply_own<D>(sums, own, other)    sums[line][place] += own[line] . other[place]
//   own_line(), line_of(), place_of()    a lane's lines; which of them its nth sum lies in, and where
//   line_max(), line_sum()               over the lanes that hold a line, for each of them
//   Share, SHARE_VECTORS,                a Slab without the parts that other lanes repeat
//   share_row(), share_k(), spread()
//   settle()                             waits here for a word's load: a wait at a later use would be
//                                        for all loads since then too
//   to_share<D>(low, high)               32 places of sums as an own operand; a NaN may be lost
//   share_place()                        which of those places an element of a vector of it stands for
//   line_offset<COLS>()                  where a line of 16-bit elements starts in shared memory, to suit
//                                        the banks; it repeats after 16 lines
//   load_turned<COLS>(), turned_col()    32 x 32 of those elements as two other operands, whose k is the
//                                        line in to_share's order; which column a place of each stands for
//   HAS_SCALAR_REGISTERS                 whether a value that a wave agrees on costs its lanes no register
//   uniform()                            tells the compiler that all lanes, which call it together, agree
//   await_loads()                        ends a rare path, so that no later code waits for its loads from
//                                        device memory, and with them for all others
//   pace()                               keeps later loads from shared memory behind the products before it,
//                                        where the compiler would run out of registers for them
//   afresh()                             a kernel's arguments, to be read again where they are used, and not
//                                        held in registers from before
//   BLOCK_SHARED                         the bytes of shared memory that a block should keep within
#pragma once

#include "kernels/gpu/tile/tile.h"

namespace tile {

constexpr int SHARE_VECTORS = 16 * SLAB_K / 8 / WAVE;

struct Share {
    Vector vectors[SHARE_VECTORS];
};

} // namespace tile

#ifdef __NVCC__
#include "kernels/gpu/tile/chain_nvidia.h"
#else
#include "kernels/gpu/tile/chain_amd.h"
#endif

namespace tile {

DEVICE float line_max(float value) {
#pragma unroll
    for (int lanes = LINE_LANES_FROM; lanes < LINE_LANES_TO; lanes *= 2)
        value = __builtin_fmaxf(value, shuffle_xor(value, lanes));
    return value;
}

DEVICE float line_sum(float value) {
#pragma unroll
    for (int lanes = LINE_LANES_FROM; lanes < LINE_LANES_TO; lanes *= 2)
        value += shuffle_xor(value, lanes);
    return value;
}

} // namespace tile
