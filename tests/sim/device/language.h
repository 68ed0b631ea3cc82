// Comes before a kernel's source on the host, in the place of kernels/gpu/tile/hip_language.h.
#pragma once

#include "tests/sim/device/builtins.h"
#include "tests/sim/device/byte_builtins.h"

#define DEVICE __attribute__((always_inline)) inline
#define SHARED static thread_local

#define SIM_KERNEL(name, threads, wave, First, Second, ...)                                                  \
    static void enter_##name(void **arguments) {                                                             \
        __VA_ARGS__(*static_cast<const First *>(arguments[0]), *static_cast<const Second *>(arguments[1]));  \
    }                                                                                                        \
    __attribute__((constructor)) static void register_##name() {                                             \
        static sim_kernel kernel = {#name,        threads, wave, {sizeof(First), sizeof(Second)},            \
                                    enter_##name, nullptr};                                                  \
        sim_register(&kernel);                                                                               \
    }

#define KERNEL(name, threads, blocks, Args, ...)                                                             \
    SIM_KERNEL(name, threads, tile::WAVE, gate, Args, __VA_ARGS__)

namespace tile {

template <class T> DEVICE T *in_device_memory(uint64_t address) {
    if (address % sizeof(T) != 0)
        sim_fault("a misaligned access to device memory");
    return reinterpret_cast<T *>(address);
}

template <class T> DEVICE T *in_shared_memory(T *place) {
    if (reinterpret_cast<uintptr_t>(place) % sizeof(T) != 0)
        sim_fault("a misaligned access to shared memory");
    if (__builtin_expect(__atomic_load_n(&sim_bank_counters, __ATOMIC_RELAXED), 0))
        sim_note_access(place, sizeof(T), __is_const(T));
    return place;
}

DEVICE void wait_for_load_count(short) {
}

DEVICE int opaque(int value) {
    return value;
}

} // namespace tile
