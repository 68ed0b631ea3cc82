/* From f32 to the codes of fp8, i8 and u8, as narrow_encode gives them. */
#ifndef KILN_KERNELS_CPU_SIMD_ENCODE_H
#define KILN_KERNELS_CPU_SIMD_ENCODE_H

#include <math.h>

#include "kernels/cpu/simd/vector.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"

struct code_format {
    float least, most, least_normal;
    int dropped_bits; /* of an f32's significand; 0 for an integer */
    uint32_t nan;
    bool has_signed_zero;
};

static inline struct code_format code_format_of(kiln_dtype dtype) {
    bool is_float = !dtype_is_integer(dtype);
    return (struct code_format){.least = (float)dtype_least(dtype),
                                .most = (float)dtype_most(dtype),
                                .least_normal = is_float ? ldexpf(1, dtype_least_exponent(dtype)) : 0,
                                .dropped_bits = is_float ? 24 - dtype_digits(dtype) : 0,
                                .nan = narrow_encode(dtype, NAN),
                                .has_signed_zero = narrow_encode(dtype, -0.0F) != 0};
}

/* Adding a float whose last place is the code's does the rounding. */
INLINE vec_bits vec_encode_fp8(const struct code_format *format, vec bounded) {
    vec size = (vec)((vec_bits)bounded & 0x7fffffff), least = vec_splat(format->least_normal);
    vec_bits binade = (vec_bits)vec_select(size < least, least, size) & 0x7f800000;
    vec_bits rounder = binade + ((uint32_t)format->dropped_bits << 23);
    vec_bits code =
        (vec_bits)(size + (vec)rounder) - rounder + ((binade - (vec_bits)least) >> format->dropped_bits);
    vec_bits sign = (vec_bits)bounded >> 24 & 0x80;
    return code | (format->has_signed_zero ? sign : sign & (vec_bits)(code != 0));
}

/* Each code is the low byte of its lane. */
INLINE vec_bits vec_encode(const struct code_format *format, vec value) {
    vec bounded = vec_select(value > format->most, vec_splat(format->most), value);
    bounded = vec_select(value < format->least, vec_splat(format->least), bounded);
    vec_bits codes = format->dropped_bits ? vec_encode_fp8(format, bounded) : (vec_bits)(bounded + 0x1.8p23F);
    vec_bits is_nan = (vec_bits)(((vec_mask)value & 0x7fffffff) > 0x7f800000);
    return (codes & ~is_nan) | (format->nan & is_nan);
}

/* The first `count` codes, to bytes that lie `stride` apart. */
INLINE void vec_scatter_codes(char *to, int64_t stride, int64_t count, vec_bits codes) {
    typedef char vec_bytes __attribute__((vector_size(LANES)));
    vec_bytes bytes = __builtin_convertvector(__builtin_convertvector(codes, vec_halves), vec_bytes);
    if (stride == 1 && count >= LANES) {
        memcpy(to, &bytes, sizeof bytes);
        return;
    }
    for (int64_t i = 0; i < count && i < LANES; i++)
        to[i * stride] = bytes[i];
}

#endif
