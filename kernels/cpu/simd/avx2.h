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

#endif
