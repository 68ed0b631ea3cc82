// All that a portable kernel may know of its target. Each ISA's header defines these macros:
//
//   KERNEL(name, threads, blocks, Args, function)
//       a kernel that calls function(gate, args), with registers for that many blocks on a unit
//   DEVICE, SHARED
//       declare its functions and its block's memory
//
// and, in namespace tile:
//
//   WAVE, thread(), wave(), block()    a wave's width, and indices
//   barrier()                          of a block; it orders shared memory only
//   shuffle_xor()                      lane exchange
//   wave_max()                         of every lane's uint32
//   load<T>(), store<T>()              device memory, by an address aligned to T's size
//   load_shared<T>(), store_shared()   shared memory, likewise
//   load_flag(), store_flag()          words that the host or other blocks change meanwhile
//   atomic_add()                       to a uint32 in device memory, unordered; gives the old value
//   atomic_or_shared()                 into a uint32 in shared memory
//   atomic_add_shared()                likewise; gives the old value
//   issue_loads()                      keeps the loads before it ahead of the arithmetic after it
//   opaque(), opaque_uniform()         a lane's or a wave's value, whose uses are then worked out in place
//                                      and not held in registers from before a loop
//   read_again()                       the same for a kernel's arguments
//   prefetch(), wait_for_inputs(),     overlap with the neighbouring kernels, where OVERLAPS_KERNELS
//   start_next_kernel()
//   widen<D>(), narrow<D>()            16-bit floats, rounding to nearest even
//   dot2<D>()                          a sum plus the products of two pairs of them
//   add2<D>(), multiply_f16()          on pairs of them, where the results are exact
//   max2<T>()                          of pairs of int16_t or uint16_t
//   as<T>()                            the same bits as another type
//   count_bits()                       that are set in a word
//   pick_bytes()                       four of two words' eight bytes, named by hex digits, the last lowest
//   e4m3_to_f16(), ocp_from_f32()      pairs of fp8, only where TILE_CONVERTS_OCP is defined
//   exp2(), log2(), reciprocal(),      fast arithmetic
//   rsqrt()
//   Slab, SLAB_VECTORS,                which vectors of a 16 x SLAB_K operand a lane holds; a later vector's
//   slab_row(), slab_k()               place is the first's with the same further bits set in every lane
//   Sums, SUMS, sum_row(), sum_col()   which of the 16 x 16 sums it holds
//   sums_offset<COLS>()                where a row of sums starts in shared memory, to suit the banks
//   multiply<D>()                      sums += a * b^T, by every lane of a wave together
//   multiply_bytes<A, B>()             the same on slabs of twice as many 8-bit codes: i8 on both sides,
//   whose
//                                      sums are the bits of int32, or the target's own fp8 on each
//   NATIVE_E4M3, NATIVE_E5M2           those two, or KILN_DTYPE_NONE
#pragma once

#include <stdint.h>

#include "protocol/kiln_types.h"

namespace tile {

constexpr int SLAB_K = 32;

struct alignas(16) Vector {
    uint32_t words[4];
};

struct alignas(8) HalfVector {
    uint32_t words[2];
};

struct alignas(16) Quad {
    float values[4];
};

} // namespace tile

#if defined(__NVCC__)
#include "kernels/gpu/tile/nvidia.h"
#elif defined(__GFX9__)
#include "kernels/gpu/tile/mfma.h"
#elif defined(__GFX11__)
#include "kernels/gpu/tile/wmma_gfx11.h"
#elif defined(__gfx1250__) // which defines __GFX12__ too
#include "kernels/gpu/tile/wmma_gfx1250.h"
#elif defined(__GFX12__)
#include "kernels/gpu/tile/wmma_gfx12.h"
#else
#error "there is no tile header for this target"
#endif

namespace tile {

DEVICE int lane() {
    return thread() % WAVE;
}

template <class T> DEVICE T min(T a, T b) {
    return a < b ? a : b;
}

template <class T> DEVICE T max(T a, T b) {
    return a > b ? a : b;
}

// The lowest `count` bits of a word. The count may be negative, or more than it has.
DEVICE uint32_t low_bits(uint32_t word, int count) {
    return count >= 32 ? word : word & ((1U << max(count, 0)) - 1);
}

template <class T> DEVICE T divide_up(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

} // namespace tile
