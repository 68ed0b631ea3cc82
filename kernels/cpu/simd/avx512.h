/* The vector primitives in AVX-512. Include vector.h, not this. */
#ifndef KILN_KERNELS_CPU_SIMD_AVX512_H
#define KILN_KERNELS_CPU_SIMD_AVX512_H

#define ISA_SYMBOL(name) name##_avx512
#define LANES 16
#define REGISTERS 32

#include <immintrin.h>

#include "kernels/cpu/simd/types.h"

INLINE vec vec_splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec vec_accumulate(vec a, vec b, vec sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE vec_bits vec_widen(vec_halves halves) {
    return (vec_bits)_mm512_cvtepu16_epi32((__m256i)halves);
}

INLINE vec_mask vec_load_i8(const void *from) {
    return (vec_mask)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE vec_bits vec_load_u8(const void *from) {
    return (vec_bits)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE vec_halves vec_load_i8_halves(const void *from) {
    return (vec_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

INLINE vec_shorts vec_load_i8_shorts(const void *from) {
    return (vec_shorts)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

INLINE vec vec_from_f16(vec_halves halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vec_halves vec_to_f16(vec value) {
    return (vec_halves)_mm512_maskz_cvtps_ph(UINT16_MAX, value, _MM_FROUND_TO_NEAREST_INT);
}

/* The even and the odd lanes of a, then those of b. */
INLINE vec even_lanes(vec a, vec b) {
    const vec_mask lanes = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

INLINE vec odd_lanes(vec a, vec b) {
    const vec_mask lanes = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

/* Each pass rotates the eight bits of an element's (row, lane) by one, so four passes swap the two. */
INLINE void vec_transpose(vec rows[LANES]) {
    UNROLL
    for (int pass = 0; pass < 4; pass++) {
        vec next[LANES];
        UNROLL
        for (int i = 0; i < LANES; i += 2) {
            next[i / 2] = even_lanes(rows[i], rows[i + 1]);
            next[i / 2 + LANES / 2] = odd_lanes(rows[i], rows[i + 1]);
        }
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
}

INLINE vec add_neighbours(vec a, vec b) {
    return even_lanes(a, b) + odd_lanes(a, b);
}

INLINE quad vec_sums(vec a, vec b, vec c, vec d) {
    vec fours = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
    vec twos = add_neighbours(fours, fours);
    return _mm512_castps512_ps128(add_neighbours(twos, twos));
}

/* As in avx2.h. */
#define HAS_SHORT_PRODUCTS

INLINE vec_mask vec_dot_shorts(vec_shorts a, vec_shorts b) {
    return (vec_mask)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE vec_mask vec_nearest_ints(vec value) {
    return (vec_mask)_mm512_cvtps_epi32(value);
}

INLINE vec_shorts vec_join_shorts(vec_mask low, vec_mask high) {
    return (vec_shorts)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                                _mm512_packs_epi32((__m512i)low, (__m512i)high));
}

INLINE vec vec_join_halves(vec low, vec high) {
    return _mm512_mask_blend_ps(0xff00, low, high);
}

INLINE vec vec_load_eight(const float *from) {
    return _mm512_zextps256_ps512(_mm256_loadu_ps(from));
}

/* One instruction looks up LANES 4-bit codes, which are cheapest to load in an order of their own. */
#define HAS_NIBBLE_TABLE

/* Lane i gets the entry for code i / 2 + i % 2 * 8. */
INLINE vec vec_look_up_nibbles(vec table, const void *from) {
    const vec_bits shifts = {0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28};
    vec_bits words = (vec_bits)_mm512_broadcastq_epi64(_mm_loadu_si64(from));
    return _mm512_permutexvar_ps((__m512i)(words >> shifts), table);
}

INLINE vec vec_to_nibble_order(vec value) {
    const vec_bits lanes = {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15};
    return _mm512_permutexvar_ps((__m512i)lanes, value);
}

INLINE vec vec_from_nibble_order(vec value) {
    const vec_bits lanes = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    return _mm512_permutexvar_ps((__m512i)lanes, value);
}

#endif
