/* Exact widening of the 8-bit dtypes to f32. No step makes a subnormal f32, which is slow on some processors.
 */
#ifndef KILN_KERNELS_CPU_SIMD_BYTES_H
#define KILN_KERNELS_CPU_SIMD_BYTES_H

#include "kernels/cpu/simd/vector.h"

/* Call function(DTYPE, ...) with the dtype as a constant: one of the four fp8, or also i8 or u8. */
#define WITH_FP8_DTYPE(dtype, function, ...)                                                                 \
    ((dtype) == KILN_E4M3       ? function(KILN_E4M3, __VA_ARGS__)                                           \
     : (dtype) == KILN_E5M2     ? function(KILN_E5M2, __VA_ARGS__)                                           \
     : (dtype) == KILN_E4M3FNUZ ? function(KILN_E4M3FNUZ, __VA_ARGS__)                                       \
                                : function(KILN_E5M2FNUZ, __VA_ARGS__))
#define WITH_BYTE_DTYPE(dtype, function, ...)                                                                \
    ((dtype) == KILN_I8   ? function(KILN_I8, __VA_ARGS__)                                                   \
     : (dtype) == KILN_U8 ? function(KILN_U8, __VA_ARGS__)                                                   \
                          : WITH_FP8_DTYPE(dtype, function, __VA_ARGS__))

INLINE vec vec_from_ints(vec_mask integers) {
    return __builtin_convertvector(integers, vec);
}

/* Its largest exponent is an ordinary one, so f16 cannot carry it. */
INLINE vec vec_from_e5m2fnuz(vec_bits codes) {
    vec_bits magnitude = codes & 0x7f;
    vec normal = (vec)((magnitude << 21) + ((127 - 16) << 23));
    vec value = vec_select((vec_mask)magnitude < 4, vec_from_ints((vec_mask)magnitude) * 0x1p-17F, normal);
    return (vec)((vec_bits)value | (codes & 0x80) << 24 | (vec_bits)(codes == 0x80));
}

/* What vec_load_bytes_raw must be multiplied by: a power of two, which a kernel can fold into a scale. */
INLINE float raw_bytes_factor(kiln_dtype dtype) {
    return dtype == KILN_E4M3 ? 256 : dtype == KILN_E4M3FNUZ ? 128 : 1;
}

/* From codes that are sign-extended and shifted left by 7, so that the sign is in bits 15 and 14. In e4m3,
 * only NaN's seven ones carry into bit 14, and so leave it set. */
#define F16_FROM_E4M3(shifted) ((shifted) ^ (((shifted) + 0x80) & 0x4000))
#define F16_FROM_E4M3FNUZ(shifted) (((shifted)&0xbfff) | (__typeof__(shifted))((shifted) == 0xc000))

INLINE vec vec_load_bytes_raw(kiln_dtype dtype, const void *from) {
    vec_halves halves = vec_load_i8_halves(from) << 7;
    switch (dtype) {
    case KILN_I8:
        return vec_from_ints(vec_load_i8(from));
    case KILN_U8:
        return vec_from_ints((vec_mask)vec_load_u8(from));
    case KILN_E4M3:
        return vec_from_f16(F16_FROM_E4M3(halves));
    case KILN_E4M3FNUZ:
        return vec_from_f16(F16_FROM_E4M3FNUZ(halves));
    case KILN_E5M2:
        return vec_from_f16(vec_load_i8_halves(from) << 8);
    default:
        return vec_from_e5m2fnuz(vec_load_u8(from));
    }
}

/* Two vectors' worth, which for the e4m3 kinds takes fewer instructions than two calls. */
INLINE void vec_load_two_bytes_raw(kiln_dtype dtype, const char *from, vec to[2]) {
    if (dtype != KILN_E4M3 && dtype != KILN_E4M3FNUZ) {
        to[0] = vec_load_bytes_raw(dtype, from);
        to[1] = vec_load_bytes_raw(dtype, from + LANES);
        return;
    }
    const vec_shorts shifted = vec_load_i8_shorts(from) << 7;
    const union {
        vec_shorts both;
        vec_halves each[2];
    } halves = {dtype == KILN_E4M3 ? F16_FROM_E4M3(shifted) : F16_FROM_E4M3FNUZ(shifted)};
    to[0] = vec_from_f16(halves.each[0]);
    to[1] = vec_from_f16(halves.each[1]);
}

/* LANES elements of i8, u8 or any fp8. */
INLINE vec vec_load_bytes(kiln_dtype dtype, const void *from) {
    vec raw = vec_load_bytes_raw(dtype, from);
    return raw_bytes_factor(dtype) == 1 ? raw : raw * raw_bytes_factor(dtype);
}

/* The first `count` lanes from elements `stride` bytes apart; the other lanes are zero. */
INLINE vec vec_gather_bytes(kiln_dtype dtype, const char *from, int64_t stride, int64_t count) {
    if (stride == 1 && count >= LANES)
        return vec_load_bytes(dtype, from);
    char elements[LANES] = {0};
    for (int64_t i = 0; i < count && i < LANES; i++)
        elements[i] = from[i * stride];
    return vec_load_bytes(dtype, elements);
}

#endif
