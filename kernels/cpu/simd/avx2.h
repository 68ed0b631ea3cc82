/* The vector primitives in AVX2 with FMA and F16C. Include vector.h, not this. */
#ifndef KILN_KERNELS_CPU_SIMD_AVX2_H
#define KILN_KERNELS_CPU_SIMD_AVX2_H

#define ISA_SYMBOL(name) name##_avx2
#define LANES 8
#define REGISTERS 16

#include <immintrin.h>

#include "kernels/cpu/simd/types.h"

INLINE vec vec_splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec vec_accumulate(vec a, vec b, vec sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE vec_bits vec_widen(vec_halves halves) {
    return (vec_bits)_mm256_cvtepu16_epi32((__m128i)halves);
}

INLINE vec_mask vec_load_i8(const void *from) {
    return (vec_mask)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

INLINE vec_bits vec_load_u8(const void *from) {
    return (vec_bits)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE vec_halves vec_load_i8_halves(const void *from) {
    return (vec_halves)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

INLINE vec_shorts vec_load_i8_shorts(const void *from) {
    return (vec_shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

INLINE vec vec_from_f16(vec_halves halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vec_halves vec_to_f16(vec value) {
    return (vec_halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec pairs[LANES], quads[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLL
    for (int i = 0; i < LANES; i += 2) {
        int from = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], _MM_SHUFFLE(1, 0, 1, 0));
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], _MM_SHUFFLE(3, 2, 3, 2));
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

INLINE quad vec_sums(vec a, vec b, vec c, vec d) {
    vec halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

/* Products of 16-bit integers. */
#define HAS_SHORT_PRODUCTS

/* Each lane gets the sum of the two signed products that lie in it. */
INLINE vec_mask vec_dot_shorts(vec_shorts a, vec_shorts b) {
    return (vec_mask)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE vec_mask vec_nearest_ints(vec value) {
    return (vec_mask)_mm256_cvtps_epi32(value);
}

/* The lanes of both, in order. They must fit in 16 bits. */
INLINE vec_shorts vec_join_shorts(vec_mask low, vec_mask high) {
    return (vec_shorts)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)low, (__m256i)high),
                                                _MM_SHUFFLE(3, 1, 2, 0));
}

/* Moves the even elements of two vectors to the first, and the odd ones to the second. */
INLINE void vec_deal_shorts(vec_shorts both[2]) {
    const vec_mask low = (vec_mask)both[0], high = (vec_mask)both[1];
    both[0] = vec_join_shorts((vec_mask)((vec_bits)low << 16) >> 16, (vec_mask)((vec_bits)high << 16) >> 16);
    both[1] = vec_join_shorts(low >> 16, high >> 16);
}

/* The first half of the lanes from `low`, and the second from `high`. */
INLINE vec vec_join_halves(vec low, vec high) {
    return _mm256_blend_ps(low, high, 0xf0);
}

/* Eight floats, and zeros in any further lanes. */
INLINE vec vec_load_eight(const float *from) {
    return _mm256_loadu_ps(from);
}

/* Products of bytes. AVX-512 goes without: its table look-up widens 4-bit codes as cheaply. */
#define HAS_BYTE_PRODUCTS

/* Holds a value in a register at this point, where a compiler would put it off, or load it for each use. */
INLINE vec_bits vec_pin(vec_bits value) {
    __asm__ volatile("" : "+x"(value));
    return value;
}

/* Each 16-bit lane gets the sum of two products of an unsigned byte and a signed one. */
INLINE vec_bits vec_dot_bytes(vec_bits unsigned_bytes, vec_bits signed_bytes) {
    return (vec_bits)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

/* Volatile, or a compiler would put off the additions and spill their terms. */
INLINE vec_bits vec_add_halves(vec_bits sum, vec_bits more) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(more));
    return sum;
}

/* Each lane gets the sum of its two signed halves, times `factor`. */
INLINE vec_mask vec_sum_halves(vec_bits halves, int16_t factor) {
    return (vec_mask)_mm256_madd_epi16((__m256i)halves, _mm256_set1_epi16(factor));
}

INLINE vec_bits vec_look_up_bytes(const uint8_t table[16], vec_bits indices) {
    return (vec_bits)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)),
                                         (__m256i)indices);
}

/* Each lane gets one of the four 32-bit elements at `from`. */
INLINE vec_bits vec_look_up_quad(const void *from, vec_bits indices) {
    return (vec_bits)_mm256_permutevar_ps(_mm256_broadcast_ps(from), (__m256i)indices);
}

/* The even or the odd lanes of both vectors, in an order that is the same for both. */
INLINE vec_bits vec_deal(vec_bits a, vec_bits b, int odd) {
    return (vec_bits)(odd ? _mm256_shuffle_ps((vec)a, (vec)b, _MM_SHUFFLE(3, 1, 3, 1))
                          : _mm256_shuffle_ps((vec)a, (vec)b, _MM_SHUFFLE(2, 0, 2, 0)));
}

#endif
