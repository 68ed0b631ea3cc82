// All that a portable kernel may know of its target. Each ISA's header defines these, the functions and
// constants in namespace tile:
//
//   KERNEL(threads, blocks)       declares a kernel, with registers for that many blocks on a unit
//   KERNEL_ARG(type)              declares one of its two arguments
//   DEVICE, SHARED                declare its functions and its block's memory
//   WAVE, thread(), block()       a wave's width, and indices
//   barrier(), shuffle_xor()      a block's barrier, which orders shared memory only; lane exchange
//   load<T>(), store<T>()         device memory, by address
//   load_flag(), store_flag()     words that the host or other blocks change meanwhile
//   prefetch(), wait_for_inputs(), start_next_kernel()
//                                 overlap with the neighbouring kernels, where there is any
//   widen<D>(), narrow<D>()       16-bit floats, rounding to nearest even
//   exp2(), reciprocal()          fast arithmetic
//   SLAB_VECTORS, slab_row(), slab_k()
//                                 which vectors of a 16 x SLAB_K operand a lane holds
//   SUMS, sum_row(), sum_col()    which of the 16 x 16 sums it holds
//   multiply<D>()                 sums += a * b^T, by every lane of a wave together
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

DEVICE int wave() {
    return thread() / WAVE;
}

template <class T> DEVICE T min(T a, T b) {
    return a < b ? a : b;
}

template <class T> DEVICE T divide_up(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

} // namespace tile
