// The part of tile.h that every AMD target shares. Each matrix instruction's header adds its operands.
#pragma once

#ifdef __HIP__ // the wave simulator brings its own
#include "kernels/gpu/tile/hip_language.h"
#endif

namespace tile {

#ifdef __GFX9__
constexpr int WAVE = 64;
#else
constexpr int WAVE = 32;
#endif

// The builtins' operands: COUNT elements in neighbouring registers.
template <class Element, int COUNT> using Packed = Element __attribute__((ext_vector_type(COUNT)));

template <class To, class From> DEVICE To as(From value) {
    return __builtin_bit_cast(To, value);
}

// Of T's size. A struct cannot be copied between address spaces, and this can.
template <class T> struct Bits {
    using Type __attribute__((may_alias)) = Packed<uint32_t, sizeof(T) / sizeof(uint32_t)>;
};

template <> struct Bits<uint16_t> { using Type = uint16_t; };
template <> struct Bits<uint8_t> { using Type = uint8_t; };

DEVICE int thread() {
    return int(__builtin_amdgcn_workitem_id_x());
}

// In a scalar register, so that loops over a wave's share do not count as divergent.
DEVICE int wave() {
    return __builtin_amdgcn_readfirstlane(thread() / WAVE);
}

DEVICE uint32_t block() {
    return __builtin_amdgcn_workgroup_id_x();
}

DEVICE void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

DEVICE float shuffle_xor(float value, int lanes) {
    return as<float>(
        __builtin_amdgcn_ds_bpermute(((opaque(thread()) & (WAVE - 1)) ^ lanes) * 4, as<int>(value)));
}

DEVICE uint32_t wave_max(uint32_t value) {
#pragma unroll
    for (int lanes = 1; lanes < WAVE; lanes *= 2)
        value = __builtin_elementwise_max(value, as<uint32_t>(shuffle_xor(as<float>(value), lanes)));
    return value;
}

template <class T> DEVICE T load(uint64_t address) {
    typename Bits<T>::Type bits = *in_device_memory<const typename Bits<T>::Type>(address);
    return as<T>(bits);
}

template <class T> DEVICE void store(uint64_t address, T value) {
    *in_device_memory<typename Bits<T>::Type>(address) = as<typename Bits<T>::Type>(value);
}

template <class T> DEVICE T load_shared(const void *place) {
    typename Bits<T>::Type bits = *in_shared_memory(static_cast<const typename Bits<T>::Type *>(place));
    return as<T>(bits);
}

template <class T> DEVICE void store_shared(void *place, T value) {
    *in_shared_memory(static_cast<typename Bits<T>::Type *>(place)) = as<typename Bits<T>::Type>(value);
}

DEVICE int opaque_uniform(int value) {
    return __builtin_amdgcn_readfirstlane(opaque(value));
}

template <class Args> DEVICE const Args &read_again(const Args &args) {
    return (&args)[opaque_uniform(0)];
}

// The compiler would rather save registers by moving each load down to its use.
DEVICE void issue_loads() {
    __builtin_amdgcn_sched_barrier(0);
}

DEVICE uint32_t load_flag(uint64_t address) {
    return __scoped_atomic_load_n(in_device_memory<uint32_t>(address), __ATOMIC_RELAXED,
                                  __MEMORY_SCOPE_SYSTEM);
}

DEVICE void store_flag(uint64_t address, uint32_t value) {
    __scoped_atomic_store_n(in_device_memory<uint32_t>(address), value, __ATOMIC_RELAXED,
                            __MEMORY_SCOPE_SYSTEM);
}

DEVICE uint32_t atomic_add(uint64_t address, uint32_t value) {
    return __scoped_atomic_fetch_add(in_device_memory<uint32_t>(address), value, __ATOMIC_RELAXED,
                                     __MEMORY_SCOPE_DEVICE);
}

DEVICE void atomic_or_shared(uint32_t *place, uint32_t bits) {
    __scoped_atomic_fetch_or(in_shared_memory(place), bits, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
}

DEVICE uint32_t atomic_add_shared(uint32_t *place, uint32_t value) {
    return __scoped_atomic_fetch_add(in_shared_memory(place), value, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
}

// A stream's kernels never overlap here.
constexpr bool OVERLAPS_KERNELS = false;

DEVICE void prefetch(uint64_t) {
}

DEVICE void wait_for_inputs() {
}

DEVICE void start_next_kernel() {
}

DEVICE int count_bits(uint32_t word) {
    return __builtin_popcount(word);
}

DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t digits) {
    const uint32_t spread = (digits | digits << 8) & 0x00ff00ff;
    return __builtin_amdgcn_perm(high, low, (spread | spread << 4) & 0x0f0f0f0f);
}

template <kiln_dtype D> DEVICE float widen(uint16_t bits) {
    return D == KILN_F16 ? float(as<_Float16>(bits)) : as<float>(uint32_t{bits} << 16);
}

template <kiln_dtype D> DEVICE uint32_t narrow(float low, float high) {
    Packed<float, 2> pair = {low, high};
    if constexpr (D == KILN_F16)
        return as<uint32_t>(__builtin_convertvector(pair, Packed<_Float16, 2>));
    else
        return as<uint32_t>(__builtin_convertvector(pair, Packed<__bf16, 2>));
}

template <kiln_dtype D> DEVICE float dot2(float sum, uint32_t a, uint32_t b) {
#if !defined(__gfx1250__)
    if constexpr (D == KILN_F16)
        return __builtin_amdgcn_fdot2(as<Packed<_Float16, 2>>(a), as<Packed<_Float16, 2>>(b), sum, false);
#endif
#if !defined(__gfx90a__) && !defined(__gfx942__) && !defined(__gfx1250__)
    if constexpr (D == KILN_BF16)
        return __builtin_amdgcn_fdot2_f32_bf16(as<Packed<short, 2>>(a), as<Packed<short, 2>>(b), sum, false);
#endif
    sum = __builtin_fmaf(widen<D>(uint16_t(a)), widen<D>(uint16_t(b)), sum);
    return __builtin_fmaf(widen<D>(uint16_t(a >> 16)), widen<D>(uint16_t(b >> 16)), sum);
}

template <kiln_dtype D> DEVICE uint32_t add2(uint32_t a, uint32_t b) {
    if constexpr (D == KILN_F16)
        return as<uint32_t>(as<Packed<_Float16, 2>>(a) + as<Packed<_Float16, 2>>(b));
    const float low = as<float>(a << 16) + as<float>(b << 16);
    const float high = as<float>(a & 0xffff0000) + as<float>(b & 0xffff0000);
    return pick_bytes(as<uint32_t>(low), as<uint32_t>(high), 0x7632);
}

template <class T> DEVICE uint32_t max2(uint32_t a, uint32_t b) {
    return as<uint32_t>(__builtin_elementwise_max(as<Packed<T, 2>>(a), as<Packed<T, 2>>(b)));
}

DEVICE uint32_t multiply_f16(uint32_t a, uint32_t b) {
    return as<uint32_t>(as<Packed<_Float16, 2>>(a) * as<Packed<_Float16, 2>>(b));
}

DEVICE float exp2(float value) {
    return __builtin_amdgcn_exp2f(value);
}

DEVICE float log2(float value) {
    return __builtin_amdgcn_logf(value);
}

DEVICE float reciprocal(float value) {
    return __builtin_amdgcn_rcpf(value);
}

DEVICE float rsqrt(float value) {
    return __builtin_amdgcn_rsqf(value);
}

// In every matrix instruction, each 16 lanes span an operand's rows and the columns of the sums.
DEVICE int lane_group() {
    return thread() % WAVE / 16;
}

DEVICE int slab_row(int) {
    return thread() % 16;
}

DEVICE int sum_col(int) {
    return thread() % 16;
}

// Two lane groups store together, to rows GAP apart, and each needs its own half of the 32 banks.
template <int COLS, int GAP> DEVICE constexpr int staggered_offset(int row) {
    return row * COLS + (GAP * COLS % 32 ? 0 : row / GAP * 16);
}

// The `index`th operand of this type in a lane's slab.
template <class Operand, class Slab> DEVICE Operand operand(const Slab &slab, int index) {
    struct Operands {
        Operand all[sizeof(Slab) / sizeof(Operand)];
    };
    return as<Operands>(slab).all[index];
}

// The instruction that is named PREFIX, then its operands' formats, then SUFFIX.
#define FP8_BUILTIN(PREFIX, SUFFIX, ...)                                                                     \
    (A == NATIVE_E4M3                                                                                        \
         ? B == NATIVE_E4M3 ? PREFIX##fp8_fp8##SUFFIX(__VA_ARGS__) : PREFIX##fp8_bf8##SUFFIX(__VA_ARGS__)    \
     : B == NATIVE_E4M3 ? PREFIX##bf8_fp8##SUFFIX(__VA_ARGS__)                                               \
                        : PREFIX##bf8_bf8##SUFFIX(__VA_ARGS__))

} // namespace tile
