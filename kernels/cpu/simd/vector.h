/* The vector layer. A kernel is written once on this header and compiled once per instruction set, whose own
 * header gives ISA_SYMBOL, LANES, REGISTERS and:
 *   vec_splat, vec_fma          every lane the same; a * b + c
 *   vec_max                     a if it is greater than b, otherwise b
 *   vec_sqrt                    correctly rounded
 *   vec_accumulate              vec_fma that keeps c in its register, where a compiler would move and spill
 *   vec_widen                   16-bit lanes zero-extended to 32
 *   vec_load_i8, vec_load_u8    LANES bytes extended to 32 bits; vec_load_i8_halves, to 16
 *   vec_load_i8_shorts          twice as many, to 16
 *   vec_from_f16, vec_to_f16    the latter to nearest even
 *   vec_transpose               LANES vectors, in place
 *   vec_sums                    the sums of four vectors' lanes, each added in the same order
 * It may offer more under a HAS_ macro. */
#ifndef KILN_KERNELS_CPU_SIMD_VECTOR_H
#define KILN_KERNELS_CPU_SIMD_VECTOR_H

#include <stdbool.h>
#include <string.h>

#include "protocol/kiln_types.h"

#if defined(KILN_ISA_AVX512)
#include "kernels/cpu/simd/avx512.h"
#elif defined(KILN_ISA_AVX2)
#include "kernels/cpu/simd/avx2.h"
#else
#include "kernels/cpu/simd/generic.h"
#endif

/* Calls function(DTYPE, ...) with the float dtype as a constant. */
#define WITH_DTYPE(dtype, function, ...)                                                                     \
    ((dtype) == KILN_F32    ? function(KILN_F32, __VA_ARGS__)                                                \
     : (dtype) == KILN_BF16 ? function(KILN_BF16, __VA_ARGS__)                                               \
                            : function(KILN_F16, __VA_ARGS__))

INLINE int64_t float_size(kiln_dtype dtype) {
    return dtype == KILN_F32 ? 4 : 2;
}

/* Takes an integer, since what is worth fetching may lie past the end of an array. */
INLINE void prefetch_to_l1(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 3);
}

INLINE void prefetch_to_l2(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}

INLINE vec vec_select(vec_mask mask, vec yes, vec no) {
    return (vec)((mask & (vec_mask)yes) | (~mask & (vec_mask)no));
}

INLINE vec_halves vec_to_bf16(vec value) {
    vec_bits bits = (vec_bits)value;
    vec_bits nearest = bits + 0x7fff + (bits >> 16 & 1), quiet_nan = bits | 0x400000;
    vec chosen = vec_select((bits & 0x7fffffff) > 0x7f800000, (vec)quiet_nan, (vec)nearest);
    return __builtin_convertvector((vec_bits)chosen >> 16, vec_halves);
}

/* Loads and stores convert from and to f32, f16 or bf16, at any alignment. */
INLINE vec vec_load(kiln_dtype dtype, const void *from) {
    if (dtype == KILN_F32) {
        vec value;
        memcpy(&value, from, sizeof value);
        return value;
    }
    vec_halves halves;
    memcpy(&halves, from, sizeof halves);
    return dtype == KILN_BF16 ? (vec)(vec_widen(halves) << 16) : vec_from_f16(halves);
}

INLINE void vec_store(kiln_dtype dtype, void *to, vec value) {
    if (dtype == KILN_F32) {
        memcpy(to, &value, sizeof value);
        return;
    }
    vec_halves halves = dtype == KILN_BF16 ? vec_to_bf16(value) : vec_to_f16(value);
    memcpy(to, &halves, sizeof halves);
}

/* The first `count` lanes from elements `stride` bytes apart; the other lanes are zero. */
INLINE vec vec_gather(kiln_dtype dtype, const char *from, int64_t stride, int64_t count) {
    int64_t size = float_size(dtype);
    if (stride == size && count >= LANES)
        return vec_load(dtype, from);
    char elements[sizeof(vec)] = {0};
    for (int64_t i = 0; i < count && i < LANES; i++)
        memcpy(elements + i * size, from + i * stride, (size_t)size);
    return vec_load(dtype, elements);
}

INLINE void vec_scatter(kiln_dtype dtype, char *to, int64_t stride, int64_t count, vec value) {
    int64_t size = float_size(dtype);
    if (stride == size && count >= LANES) {
        vec_store(dtype, to, value);
        return;
    }
    char elements[sizeof(vec)];
    vec_store(dtype, elements, value);
    for (int64_t i = 0; i < count && i < LANES; i++)
        memcpy(to + i * stride, elements + i * size, (size_t)size);
}

/* Half 0 or 1 of 2 * LANES elements, in the order that is cheapest to convert: bf16 deals them out
 * alternately, which takes one instruction, not two. */
INLINE vec vec_load_dealt(kiln_dtype dtype, const char *from, int half) {
    if (dtype != KILN_BF16 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
        return vec_load(dtype, from + float_size(dtype) * LANES * half);
    vec_bits pairs = (vec_bits)vec_load(KILN_F32, from);
    return (vec)(half ? pairs & 0xffff0000 : pairs << 16);
}

#endif
