/* The vector primitives without intrinsics, for any processor. Include vector.h, not this. */
#ifndef KILN_KERNELS_CPU_SIMD_GENERIC_H
#define KILN_KERNELS_CPU_SIMD_GENERIC_H

#define ISA_SYMBOL(name) name##_generic
#define LANES 4
#define REGISTERS 16

#include "kernels/cpu/simd/types.h"
#include "protocol/half.h"

INLINE vec vec_splat(float value) {
    return (vec){value, value, value, value};
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_max(vec a, vec b) {
    vec_mask above = a > b;
    return (vec)((above & (vec_mask)a) | (~above & (vec_mask)b));
}

INLINE vec vec_sqrt(vec x) {
    return (vec){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
}

INLINE vec vec_accumulate(vec a, vec b, vec sum) {
    return vec_fma(a, b, sum);
}

INLINE vec_bits vec_widen(vec_halves halves) {
    return __builtin_convertvector(halves, vec_bits);
}

INLINE vec_mask vec_load_i8(const void *from) {
    const int8_t *bytes = from;
    return (vec_mask){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE vec_bits vec_load_u8(const void *from) {
    return (vec_bits)vec_load_i8(from) & 0xff;
}

INLINE vec_halves vec_load_i8_halves(const void *from) {
    return __builtin_convertvector(vec_load_i8(from), vec_halves);
}

INLINE vec_shorts vec_load_i8_shorts(const void *from) {
    const int8_t *b = from;
    return (vec_shorts){b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]};
}

INLINE vec vec_from_f16(vec_halves h) {
    return (vec){f16_to_f32(h[0]), f16_to_f32(h[1]), f16_to_f32(h[2]), f16_to_f32(h[3])};
}

INLINE vec_halves vec_to_f16(vec v) {
    return (vec_halves){f16_from_f32(v[0]), f16_from_f32(v[1]), f16_from_f32(v[2]), f16_from_f32(v[3])};
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLL
    for (int i = 0; i < LANES; i++)
        rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

INLINE quad vec_sums(vec a, vec b, vec c, vec d) {
    vec rows[LANES] = {a, b, c, d};
    vec_transpose(rows);
    return (rows[0] + rows[1]) + (rows[2] + rows[3]);
}

#endif
