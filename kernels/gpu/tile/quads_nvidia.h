// quads.h for mma.sync and cp.async.
#pragma once

namespace tile {

constexpr bool ADDS_BF16_PAIRS = true, COPIES_DIRECTLY = true, PADS_QUADS = false;

struct OwnSums {
    float values[OWN_SUMS];
};

template <kiln_dtype D>
DEVICE void multiply_quads(OwnSums &sums, const Quads (&own)[OWN_LINES], const Quads &other) {
    const uint32_t rows[] = {own[0].words[0], own[1].words[0], own[0].words[1], own[1].words[1]};
    multiply_16x8<D>(sums.values, rows, other.words);
}

DEVICE uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t indices) {
    return pick_bytes(low, high, pick_bytes(indices | indices >> 4, 0, 0x4420));
}

DEVICE uint32_t bytes_from(uint32_t low, uint32_t high, int position) {
    return __funnelshift_r(low, high, 8 * position);
}

DEVICE void sync_wave() {
    __syncwarp();
}

struct VectorCopy {
    // What is read once passes the L1 by.
    template <bool ONCE> DEVICE void start(void *place, uint64_t address) {
        const uint32_t to = uint32_t(__cvta_generic_to_shared(place));
        if constexpr (ONCE)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(address) : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(address) : "memory");
    }

    DEVICE void land(void *) const {
    }
};

DEVICE void end_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LEFT> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

template <class T> DEVICE T &block_memory() {
    extern __shared__ __align__(128) unsigned char launch_memory[];
    return *reinterpret_cast<T *>(launch_memory);
}

} // namespace tile
