/* The 16-bit floats in plain C. Narrowing rounds to nearest even and keeps NaN a NaN. */
#ifndef KILN_PROTOCOL_HALF_H
#define KILN_PROTOCOL_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t f32_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_to_f32(uint16_t bits) {
    return f32_from_bits((uint32_t)bits << 16);
}

static inline uint16_t bf16_from_f32(float value) {
    uint32_t bits = f32_to_bits(value);
    if (value != value)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float f16_to_f32(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fffU;
    if (magnitude >= 0x7c00)
        return f32_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400)
        return f32_from_bits(sign | f32_to_bits((float)magnitude * 0x1p-24F));
    return f32_from_bits(sign | (magnitude + ((127 - 15) << 10)) << 13);
}

static inline uint16_t f16_from_f32(float value) {
    uint32_t sign = f32_to_bits(value) >> 16 & 0x8000, bits = f32_to_bits(value) & 0x7fffffff;
    if (value != value)
        return (uint16_t)(sign | 0x7e00);
    if (f32_from_bits(bits) >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this sum does the rounding. */
    if (f32_from_bits(bits) < 0x1p-14F)
        return (uint16_t)(sign | (f32_to_bits(f32_from_bits(bits) + 0.5F) - f32_to_bits(0.5F)));
    return (uint16_t)(sign | (((bits + 0xfff + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10)));
}

#endif
