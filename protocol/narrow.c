#include "protocol/narrow.h"

#include <math.h>

#include "protocol/dtype.h"
#include "protocol/half.h"

enum {
    F32_MANTISSA_BITS = 23,
    F32_BIAS = 127,
    E5M2_INFINITY = 0x7c,
    E8M0_NAN = 0xff,
};

/* A sign, an exponent and a mantissa, with subnormals. Magnitudes past the largest are not finite. */
static const struct layout {
    uint8_t sign, mantissa_bits, bias, largest;
    uint8_t nan; /* in the FNUZ kinds, the code that would be -0 */
} LAYOUTS[] = {
    [KILN_E4M3] = {0x80, 3, 7, 0x7e, 0x7f},     [KILN_E5M2] = {0x80, 2, 15, 0x7b, 0x7f},
    [KILN_E4M3FNUZ] = {0x80, 3, 8, 0x7f, 0x80}, [KILN_E5M2FNUZ] = {0x80, 2, 16, 0x7f, 0x80},
    [KILN_E2M1] = {0x8, 1, 1, 0x7, 0},
};

static float power_of_two(int exponent) {
    return f32_from_bits((uint32_t)(exponent + F32_BIAS) << F32_MANTISSA_BITS);
}

static float decode_float(kiln_dtype dtype, uint8_t code) {
    const struct layout *layout = &LAYOUTS[dtype];
    int magnitude = code & (layout->sign - 1), one = 1 << layout->mantissa_bits;
    float sign = code & layout->sign ? -1.0F : 1.0F;
    if (dtype == KILN_E5M2 && magnitude == E5M2_INFINITY)
        return sign * INFINITY;
    if (magnitude > layout->largest || (code == layout->sign && code == layout->nan))
        return NAN;
    int exponent = magnitude < one ? 1 : magnitude >> layout->mantissa_bits;
    return sign * (float)(magnitude - (exponent - 1) * one) *
           power_of_two(exponent - layout->bias - layout->mantissa_bits);
}

float narrow_decode(kiln_dtype dtype, uint8_t code) {
    switch (dtype) {
    case KILN_U8:
    case KILN_U4:
        return code;
    case KILN_I8:
        return (float)((code ^ 0x80) - 0x80);
    case KILN_I4:
        return (float)((code ^ 0x8) - 0x8);
    case KILN_E8M0:
        return code == E8M0_NAN ? NAN : code ? power_of_two(code - F32_BIAS) : 0x1p-127F;
    default:
        return decode_float(dtype, code);
    }
}

static float saturate(kiln_dtype dtype, float value) {
    float least = (float)dtype_least(dtype), most = (float)dtype_most(dtype);
    return value < least ? least : value > most ? most : value;
}

/* Floats near this constant are 1 apart, so the sum does the rounding. */
static int nearest_integer(float small) {
    return (int)(small + 0x1.8p23F - 0x1.8p23F);
}

static uint8_t encode_float(kiln_dtype dtype, float value) {
    const struct layout *layout = &LAYOUTS[dtype];
    if (isnan(value))
        return layout->nan;
    float size = saturate(dtype, fabsf(value));
    int exponent = (int)(f32_to_bits(size) >> F32_MANTISSA_BITS) - F32_BIAS + layout->bias;
    if (exponent < 1)
        exponent = 1;
    /* A mantissa that rounds up to the next power of two carries into the exponent. */
    int magnitude = ((exponent - 1) << layout->mantissa_bits) +
                    nearest_integer(size * power_of_two(layout->bias + layout->mantissa_bits - exponent));
    if (magnitude == 0 && layout->nan == layout->sign)
        return 0;
    return (uint8_t)(signbit(value) ? magnitude | layout->sign : magnitude);
}

static uint8_t encode_e8m0(float value) {
    if (!(value >= 0))
        return E8M0_NAN;
    if (value < 0x1.8p-127F)
        return 0;
    uint32_t half = UINT32_C(1) << (F32_MANTISSA_BITS - 1);
    return (uint8_t)((f32_to_bits(saturate(KILN_E8M0, value)) + half) >> F32_MANTISSA_BITS);
}

uint8_t narrow_encode(kiln_dtype dtype, float value) {
    if (dtype == KILN_E8M0)
        return encode_e8m0(value);
    if (!dtype_is_integer(dtype))
        return encode_float(dtype, value);
    if (isnan(value))
        return 0;
    return (uint8_t)((unsigned)nearest_integer(saturate(dtype, value)) & ((1U << dtype_bits(dtype)) - 1));
}
