// All that a portable kernel may know of its target. Each ISA's header defines, in namespace tile:
//
//   KERNEL(threads, blocks), KERNEL_ARG(type)           declares a kernel, with registers for that many
//   blocks a unit DEVICE, SHARED                                      declare its functions and block memory
//   WAVE, thread(), block(), barrier(), shuffle_xor()   a wave's width; indices; a block barrier; lane
//   exchange load<T>(), store<T>()                               device memory, by address load_flag(),
//   store_flag()                           words that the host or other blocks change meanwhile prefetch(),
//   wait_for_inputs(), start_next_kernel()  overlap with the neighbouring kernels, where there is any
//   widen<D>(), narrow<D>(), exp2(), reciprocal()       16-bit floats, rounding to nearest even; fast
//   arithmetic SLAB_VECTORS, slab_row(), slab_k(), SLAB_PITCH      which vectors of a 16 x SLAB_K operand a
//   lane holds SUMS, sum_row(), sum_col(), multiply<D>()           which of the 16 x 16 sums it holds; sums
//   += a * b^T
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

#include "kernels/gpu/tile/nvidia.h"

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
