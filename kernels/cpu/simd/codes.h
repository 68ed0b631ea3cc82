/* Dequantizes consecutive codes of any width: (code - zero) * scale, in two IEEE operations. */
#ifndef KILN_KERNELS_CPU_SIMD_CODES_H
#define KILN_KERNELS_CPU_SIMD_CODES_H

#include "kernels/cpu/simd/bytes.h"

/* Call function(DTYPE, ...) with the dtype as a constant: a packed one; one of 4 or 8 bits that holds values;
 * or also a plain float. */
#define WITH_NIBBLE_DTYPE(dtype, function, ...)                                                              \
    ((dtype) == KILN_U4   ? function(KILN_U4, __VA_ARGS__)                                                   \
     : (dtype) == KILN_I4 ? function(KILN_I4, __VA_ARGS__)                                                   \
                          : function(KILN_E2M1, __VA_ARGS__))
#define WITH_NARROW_DTYPE(dtype, function, ...)                                                              \
    (code_bits(dtype) == 4 ? WITH_NIBBLE_DTYPE(dtype, function, __VA_ARGS__)                                 \
                           : WITH_BYTE_DTYPE(dtype, function, __VA_ARGS__))
#define WITH_CODE_DTYPE(dtype, function, ...)                                                                \
    (code_bits(dtype) > 8 ? WITH_DTYPE(dtype, function, __VA_ARGS__)                                         \
                          : WITH_NARROW_DTYPE(dtype, function, __VA_ARGS__))

INLINE int64_t code_bits(kiln_dtype dtype) {
    if (dtype == KILN_I4 || dtype == KILN_U4 || dtype == KILN_E2M1)
        return 4;
    if (dtype == KILN_F16 || dtype == KILN_BF16)
        return 16;
    return dtype == KILN_F32 ? 32 : 8;
}

/* 0, 1, 2 and so on. */
INLINE vec_bits vec_lane_numbers(void) {
    static const uint32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_bits)vec_load(KILN_F32, NUMBERS);
}

INLINE bool vec_any(vec_mask mask) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &mask, sizeof words);
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        any |= words[i];
    return any != 0;
}

/* Each code is in the top four bits of its lane. */
INLINE vec vec_from_nibbles(kiln_dtype dtype, vec_bits codes) {
    if (dtype != KILN_E2M1)
        return vec_from_ints(dtype == KILN_I4 ? (vec_mask)codes >> 28 : (vec_mask)(codes >> 28));
    vec_mask magnitude = (vec_mask)(codes >> 6 & 7 << 22);
    vec normal = (vec)(magnitude + (126 << 23)), small = (vec)((magnitude > 0) & 126 << 23);
    return (vec)((vec_bits)vec_select(magnitude > 1 << 22, normal, small) | (codes & 0x80000000));
}

/* A block's zero and scale, as vec_decode wants them. */
struct decoder {
    vec minus_zero, scale;
};

#ifndef HAS_NIBBLE_TABLE
INLINE vec vec_to_nibble_order(vec value) {
    return value;
}

INLINE vec vec_from_nibble_order(vec value) {
    return value;
}

INLINE vec vec_load_nibbles(kiln_dtype dtype, const void *from) {
    uint32_t word = 0;
    memcpy(&word, from, LANES / 2);
    if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
        word = __builtin_bswap32(word);
    return vec_from_nibbles(dtype, ((vec_bits){0} + word) << (28 - 4 * vec_lane_numbers()));
}
#endif

INLINE vec vec_decode_nibbles(kiln_dtype dtype, struct decoder decoder, const void *from) {
#ifdef HAS_NIBBLE_TABLE
    vec values = vec_from_nibbles(dtype, vec_lane_numbers() << 28);
    return vec_look_up_nibbles((values + decoder.minus_zero) * decoder.scale, from);
#else
    return (vec_load_nibbles(dtype, from) + decoder.minus_zero) * decoder.scale;
#endif
}

/* Two vectors, each with its lanes in the order that is cheapest: see the next two functions. */
INLINE void vec_decode(kiln_dtype dtype, struct decoder decoder, const char *from, vec to[2]) {
    const int64_t bits = code_bits(dtype);
    const float factor = raw_bytes_factor(dtype);
    if (bits == 8)
        vec_load_two_bytes_raw(dtype, from, to);
    UNROLL
    for (int i = 0; i < 2; i++, from += LANES * bits / 8) {
        if (bits == 4)
            to[i] = vec_decode_nibbles(dtype, decoder, from);
        else if (factor != 1)
            to[i] = vec_fma(to[i], vec_splat(factor), decoder.minus_zero) * decoder.scale;
        else
            to[i] = ((bits == 8 ? to[i] : vec_load(dtype, from)) + decoder.minus_zero) * decoder.scale;
    }
}

INLINE vec vec_to_decoded_order(kiln_dtype dtype, vec value) {
    return code_bits(dtype) == 4 ? vec_to_nibble_order(value) : value;
}

INLINE vec vec_from_decoded_order(kiln_dtype dtype, vec value) {
    return code_bits(dtype) == 4 ? vec_from_nibble_order(value) : value;
}

INLINE struct decoder make_decoder(float zero, float scale) {
    return (struct decoder){-vec_splat(zero), vec_splat(scale)};
}

/* The codes' own values, in their own order. This alone takes e8m0 too. */
INLINE vec vec_load_codes(kiln_dtype dtype, const void *from) {
    if (dtype == KILN_E8M0) {
        vec_bits codes = vec_load_u8(from); /* the top bit of the mantissa makes both 2^-127 and NaN */
        return (vec)(codes << 23 | ((vec_bits)((codes == 0) | (codes == 0xff)) & 1 << 22));
    }
    if (code_bits(dtype) == 4)
        return vec_from_nibble_order(vec_decode_nibbles(dtype, make_decoder(0, 1), from));
    return code_bits(dtype) == 8 ? vec_load_bytes(dtype, from) : vec_load(dtype, from);
}

#endif
