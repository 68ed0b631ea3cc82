/* The values of 8-bit operands, from the formats' definitions: nothing here comes from kiln's own codecs. */
#include <math.h>

#include "tests/sim/runtime/runtime.h"

static float values_of[SIM_BYTE_FORMATS][256];

static float fp8_value(int code, int mantissa_bits, int bias) {
    int exponent = (code & 0x7f) >> mantissa_bits, mantissa = code & ((1 << mantissa_bits) - 1);
    float magnitude = exponent
                          ? ldexpf((float)(mantissa + (1 << mantissa_bits)), exponent - bias - mantissa_bits)
                          : ldexpf((float)mantissa, 1 - bias - mantissa_bits);
    return code & 0x80 ? -magnitude : magnitude;
}

__attribute__((constructor)) static void fill_tables(void) {
    for (int code = 0; code < 256; code++) {
        int magnitude = code & 0x7f;
        float e5m2 = fp8_value(code, 2, 15);
        values_of[SIM_I8][code] = (float)(code < 128 ? code : code - 256);
        values_of[SIM_E4M3][code] = magnitude == 0x7f ? NAN : fp8_value(code, 3, 7);
        values_of[SIM_E5M2][code] = magnitude > 0x7c    ? NAN
                                    : magnitude == 0x7c ? copysignf(INFINITY, e5m2)
                                                        : e5m2;
        values_of[SIM_E4M3FNUZ][code] = code == 0x80 ? NAN : fp8_value(code, 3, 8);
        values_of[SIM_E5M2FNUZ][code] = code == 0x80 ? NAN : fp8_value(code, 2, 16);
    }
}

void sim_widen_bytes(enum sim_byte_format format, const void *codes, size_t count, float *values) {
    for (size_t i = 0; i < count; i++)
        values[i] = values_of[format][((const uint8_t *)codes)[i]];
}
