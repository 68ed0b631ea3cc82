/* The arithmetic of quantize: ranges, and rounding to codes. */
#include <math.h>

#include "kernels/cpu/quant/isa.h"
#include "kernels/cpu/simd/activation.h"
#include "protocol/dtype.h"
#include "protocol/half.h"
#include "protocol/narrow.h"

typedef uint8_t vec_bytes __attribute__((vector_size(LANES)));

static const float ROUNDER = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */

/* Each gives `limit` for a NaN. */
INLINE vec at_most(vec value, vec limit) {
    return vec_select(value < limit, value, limit);
}

INLINE vec at_least(vec value, vec limit) {
    return vec_max(value, limit);
}

INLINE vec_mask is_nan(vec value) {
    return (vec_mask)vec_abs(value) > 0x7f800000;
}

void ISA_SYMBOL(quant_widen_ranges)(float *lows, float *highs, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec value = vec_load(KILN_F32, values + i);
        value = vec_select(vec_abs(value) < INFINITY, value, vec_splat(INFINITY));
        vec_store(KILN_F32, lows + i, at_most(value, vec_load(KILN_F32, lows + i)));
        vec_store(KILN_F32, highs + i, at_least(value, vec_load(KILN_F32, highs + i)));
    }
}

void ISA_SYMBOL(quant_join_ranges)(float range[2], const float *lows, const float *highs, int64_t count) {
    vec low = vec_splat(0), high = vec_splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        vec_mask is_wanted = (vec_mask)vec_lane_numbers() < (int32_t)(count - i);
        low = at_most(vec_select(is_wanted, vec_load(KILN_F32, lows + i), low), low);
        high = at_least(vec_select(is_wanted, vec_load(KILN_F32, highs + i), high), high);
    }
    float least = 0, most = 0;
    UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        least = low[lane] < least ? low[lane] : least;
        most = high[lane] > most ? high[lane] : most;
    }
    range[0] = least;
    range[1] = most;
}

struct format {
    vec least, most;
    uint32_t mask; /* of a code's bits */

    /* Of a float. */
    int dropped_bits; /* that f32's mantissa has over its own */
    float least_normal;
    uint32_t nan, sign;
};

static struct format format_of(kiln_dtype dtype) {
    return (struct format){.least = vec_splat((float)dtype_least(dtype)),
                           .most = vec_splat((float)dtype_most(dtype)),
                           .mask = (1U << dtype_bits(dtype)) - 1,
                           .dropped_bits = 24 - dtype_digits(dtype),
                           .least_normal = ldexpf(1, dtype_least_exponent(dtype)),
                           .nan = narrow_encode(dtype, NAN),
                           .sign = 1U << (dtype_bits(dtype) - 1)};
}

INLINE vec_bits encode_integer(const struct format *f, vec value, vec zero) {
    /* A value too large for the first rounding to be exact saturates all the same. */
    vec code = at_most(at_least(value + ROUNDER - ROUNDER + zero, f->least), f->most);
    return (vec_bits)(code + ROUNDER) & (vec_bits)~is_nan(value) & f->mask;
}

INLINE vec_bits encode_float(const struct format *f, vec value) {
    const vec size = at_most(vec_abs(value), f->most);
    /* Floats near this one are as far apart as the format's subnormals. */
    const vec rounder = vec_splat(f->least_normal * (float)(1 << f->dropped_bits));
    vec_bits subnormal = (vec_bits)(size + rounder) - (vec_bits)rounder;
    vec_bits bits = (vec_bits)size - f32_to_bits(f->least_normal) + (1 << 23);
    vec_bits normal =
        (bits + (1U << (f->dropped_bits - 1)) - 1 + (bits >> f->dropped_bits & 1)) >> f->dropped_bits;
    vec_bits code = (vec_bits)vec_select(size < f->least_normal, (vec)subnormal, (vec)normal);
    code |= (vec_bits)((vec_mask)value < 0) & f->sign;
    code &= (vec_bits)(code != f->nan); /* where -0 would be NaN, it is 0 */
    return (vec_bits)vec_select(is_nan(value), (vec)((vec_bits){0} + f->nan), (vec)code);
}

void ISA_SYMBOL(quant_encode)(uint8_t *codes, kiln_dtype dtype, const float *values, const float *scales,
                              const float *zeros, int64_t count) {
    const struct format format = format_of(dtype);
    const bool is_integer = dtype_is_integer(dtype);
    for (int64_t i = 0; i < count; i += LANES) {
        vec value = vec_load(KILN_F32, values + i) / vec_load(KILN_F32, scales + i);
        vec_bits wide = is_integer ? encode_integer(&format, value, vec_load(KILN_F32, zeros + i))
                                   : encode_float(&format, value);
        vec_bytes narrow = __builtin_convertvector(__builtin_convertvector(wide, vec_halves), vec_bytes);
        memcpy(codes + i, &narrow, sizeof narrow);
    }
}
