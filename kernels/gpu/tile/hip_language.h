// What only a HIP compiler can say: kernel attributes and address spaces. No ROCm header is needed.
#pragma once

// A unit (a CDNA compute unit, or an RDNA pair of them) has four SIMDs.
#define KERNEL(name, threads, blocks, Args, ...)                                                             \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads),                         \
                              amdgpu_waves_per_eu((blocks) * (threads) / tile::WAVE / 4))) void              \
    name(const gate gate, const Args args) {                                                                 \
        __VA_ARGS__(gate, args);                                                                             \
    }
#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))

namespace tile {

// A plain pointer would make flat accesses, which also wait for shared memory.
template <class T> DEVICE auto in_device_memory(uint64_t address) {
    return (__attribute__((address_space(1))) T *)address;
}

template <class T> DEVICE T *in_shared_memory(T *place) {
    return place;
}

// gfx12's s_wait_loadcnt, for which there is no builtin.
__attribute__((device)) void wait_for_load_count(short most) __asm("llvm.amdgcn.s.wait.loadcnt");

DEVICE int opaque(int value) {
    asm volatile("" : "+v"(value));
    return value;
}

} // namespace tile
