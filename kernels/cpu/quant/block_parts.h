/* Decodes a block in parts of 32 elements, for AVX2 and AVX-512. It agrees with block_decode.h, which says
 * what codes, scales and offsets are. */
#ifndef KILN_KERNELS_CPU_QUANT_BLOCK_PARTS_H
#define KILN_KERNELS_CPU_QUANT_BLOCK_PARTS_H

#include "kernels/core/block_decode.h"
#include "kernels/cpu/quant/isa.h"

/* Calls function(DTYPE, ...) with the block dtype as a constant. */
#define WITH_BLOCK_DTYPE(dtype, function, ...)                                                               \
    ((dtype) == KILN_Q8_0   ? function(KILN_Q8_0, __VA_ARGS__)                                               \
     : (dtype) == KILN_Q4_0 ? function(KILN_Q4_0, __VA_ARGS__)                                               \
     : (dtype) == KILN_Q5_0 ? function(KILN_Q5_0, __VA_ARGS__)                                               \
     : (dtype) == KILN_Q4_K ? function(KILN_Q4_K, __VA_ARGS__)                                               \
     : (dtype) == KILN_Q5_K ? function(KILN_Q5_K, __VA_ARGS__)                                               \
     : (dtype) == KILN_Q6_K ? function(KILN_Q6_K, __VA_ARGS__)                                               \
                            : function(KILN_MXFP4, __VA_ARGS__))

enum {
    PART = BLOCK_SMALL,
    PARTS = BLOCK_LARGE / PART,
};

#ifdef HAS_SHORT_PRODUCTS
typedef uint8_t part_bytes __attribute__((vector_size(PART)));
typedef uint16_t part_pairs __attribute__((vector_size(PART)));

INLINE part_bytes load_part(const void *from) {
    return (part_bytes)_mm256_loadu_si256(from);
}

/* Moves a field of `width` bits in each byte from bit `from` to bit `to`, and clears the rest. */
INLINE part_bytes move_bits(part_bytes bytes, int from, int to, int width) {
    const part_pairs moved = from > to ? (part_pairs)bytes >> (from - to) : (part_pairs)bytes << (to - from);
    return (part_bytes)moved & (uint8_t)(((1 << width) - 1) << to);
}

/* The low halves of 16 bytes, then their high ones. */
INLINE part_bytes load_nibbles(const void *from) {
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(from));
    return (part_bytes)_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)) & 15;
}

/* -16 in each byte whose bit of the 32 is clear, and 0 in the others. */
INLINE part_bytes spread_clear_bits(const void *from) {
    const int64_t ones = 0x0101010101010101;
    const __m256i bytes = _mm256_shuffle_epi8(_mm256_broadcastd_epi32(_mm_loadu_si32(from)),
                                              _mm256_set_epi64x(3 * ones, 2 * ones, ones, 0));
    const part_bytes bits = (part_bytes)_mm256_set1_epi64x((int64_t)UINT64_C(0x8040201008040201));
    return (part_bytes)(((part_bytes)bytes & bits) == 0) & 0xf0;
}

/* As signed bytes, in order. */
INLINE part_bytes part_codes(kiln_dtype dtype, const void *block, int64_t part) {
    const struct block_q5_0 *q5_0 = block;
    const struct block_q5_k *q5_k = block;
    const struct block_q6_k *q6_k = block;
    const int odd = (int)part % 2, quarter = (int)part % 4;
    switch (dtype) {
    case KILN_Q8_0:
        return load_part(((const struct block_q8_0 *)block)->codes);
    case KILN_Q4_0:
        return load_nibbles(((const struct block_q4_0 *)block)->nibbles) - 8;
    case KILN_Q5_0:
        return load_nibbles(q5_0->nibbles) | spread_clear_bits(q5_0->high_bits);
    case KILN_Q4_K:
        return move_bits(load_part(((const struct block_q4_k *)block)->nibbles + part / 2 * PART), 4 * odd, 0,
                         4);
    case KILN_Q5_K:
        return move_bits(load_part(q5_k->nibbles + part / 2 * PART), 4 * odd, 0, 4) |
               move_bits(load_part(q5_k->high_bits), (int)part, 4, 1);
    case KILN_Q6_K:
        return (move_bits(load_part(q6_k->nibbles + (part / 4 * 2 + odd) * PART), quarter / 2 * 4, 0, 4) |
                move_bits(load_part(q6_k->high_pairs + part / 4 * PART), 2 * quarter, 4, 2)) -
               32;
    default:
        return (part_bytes)_mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(
                _mm_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)),
            (__m256i)load_nibbles(((const struct block_mxfp4 *)block)->nibbles));
    }
}

/* Of a large block: q6_k's 16 scales, or 8 scales and then 8 offsets. */
struct part_factors {
    _Alignas(__m256) float values[2 * PARTS];
};

INLINE __m256 splat_half(uint16_t bits) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)bits));
}

INLINE void store_factors(float *to, __m128i bytes, uint16_t scale) {
    _mm256_store_ps(to, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)) * splat_half(scale));
}

INLINE void read_factors(kiln_dtype dtype, const void *block, struct part_factors *to) {
    const struct block_q4_k *q4_k = block;
    const struct block_q6_k *q6_k = block;
    if (dtype == KILN_Q6_K) {
        store_factors(to->values, _mm_loadu_si64(q6_k->factors), q6_k->scale);
        store_factors(to->values + PARTS, _mm_loadu_si64(q6_k->factors + PARTS), q6_k->scale);
    } else if (block_elements(dtype) == BLOCK_LARGE) {
        uint32_t words[3];
        memcpy(words, q4_k->factors, sizeof words);
        UNROLL
        for (int64_t i = 0; i < 2; i++) {
            const uint64_t last_four = (words[2] >> 4 * i & 0x0f0f0f0f) | (words[i] >> 2 & 0x30303030);
            store_factors(to->values + i * PARTS,
                          _mm_cvtsi64_si128((int64_t)(last_four << 32 | (words[i] & 0x3f3f3f3f))),
                          i ? q4_k->offset : q4_k->scale);
        }
    }
    /* Keeps them in memory, from which a broadcast needs no shuffle. */
    if (block_elements(dtype) == BLOCK_LARGE)
        __asm__("" : "+m"(*to));
}

/* The scale of the first or the second half of a part, in every lane. */
INLINE vec part_scale(kiln_dtype dtype, const void *block, const struct part_factors *factors, int64_t part,
                      int half) {
    if (block_elements(dtype) == BLOCK_LARGE)
        return vec_splat(factors->values[dtype == KILN_Q6_K ? 2 * part + half : part]);
    if (dtype == KILN_MXFP4)
        return vec_splat(block_scale(dtype, block, 0));
    return vec_from_f16((vec_halves){0} + *(const uint16_t *)block);
}

INLINE bool has_offsets(kiln_dtype dtype) {
    return dtype == KILN_Q4_K || dtype == KILN_Q5_K;
}
#endif

#endif
