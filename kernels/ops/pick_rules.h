/* What every kernel of argmax, top_k and sample must agree on. Device code includes this file too. */
#ifndef KILN_KERNELS_PICK_RULES_H
#define KILN_KERNELS_PICK_RULES_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/core/anywhere.h"
#include "protocol/kiln_types.h"

/* Keys are in the order of their floats. The zeros are equal, NaN is the greatest, and no float has key 0. */
#define KEY_ZERO UINT32_C(0x80000000)
#define KEY_NAN UINT32_C(0xffff0000)
#define INFINITY_BITS UINT32_C(0x7f800000)

/* Below it, a row is greedy. */
#define PICK_LEAST_TEMPERATURE 0x1p-100F
/* The greatest logit's mass. Masses are whole numbers, so their sums do not depend on any order. */
#define PICK_FULL_MASS 0x1p31F
/* In bits: a logit that is further below the greatest has no mass. */
#define PICK_MASS_DEPTH 33.0F

enum {
    PICK_BIN_BITS = 11,
    PICK_BINS = 1 << PICK_BIN_BITS
};

ANYWHERE uint32_t key_of(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    uint32_t size = bits & ~KEY_ZERO;
    return size > INFINITY_BITS ? KEY_NAN : bits == size ? KEY_ZERO + size : KEY_ZERO - size;
}

ANYWHERE float value_of(uint32_t key) {
    uint32_t bits = key >= KEY_ZERO ? key - KEY_ZERO : (KEY_ZERO - key) | KEY_ZERO;
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

ANYWHERE bool key_is_finite(uint32_t key) {
    return key > KEY_ZERO - INFINITY_BITS && key < KEY_ZERO + INFINITY_BITS;
}

/* How many low bits are 0 in every key of a dtype. */
ANYWHERE int key_grain(kiln_dtype dtype) {
    return dtype == KILN_BF16 ? 16 : dtype == KILN_F16 ? 13 : 0;
}

/* The least shift that puts `span` into one of the bins. */
ANYWHERE int bin_shift(uint32_t span, int grain) {
    while (span >> grain >= PICK_BINS)
        grain++;
    return grain;
}

/* Orders by key, and then with the lowest column first. */
ANYWHERE uint64_t rank_of(uint32_t key, int32_t column) {
    return (uint64_t)key << 32 | ~(uint32_t)column;
}

ANYWHERE int32_t column_of(uint64_t rank) {
    return (int32_t) ~(uint32_t)rank;
}

/* The bits of probability that a unit of a logit is worth, or 0 for a greedy row. */
ANYWHERE float sharpness_of(float temperature) {
    return temperature >= PICK_LEAST_TEMPERATURE
               ? 1.44269504F / (temperature < 0x1p100F ? temperature : 0x1p100F)
               : 0;
}

/* The mass that top_p keeps. */
ANYWHERE uint64_t nucleus_mass(uint64_t total, float top_p) {
    uint64_t mass = top_p > 0 ? (uint64_t)(top_p * (float)total) : 0;
    return mass < 1 ? 1 : mass > total ? total : mass;
}

/* The `count`th output of SplitMix64, from 1. */
ANYWHERE uint64_t split_mix(uint64_t state, uint32_t count) {
    uint64_t bits = state + count * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* `stream` is split_mix(seed, 1). */
ANYWHERE uint32_t noise_bits(uint64_t stream, int32_t column) {
    return (uint32_t)(split_mix(stream, (uint32_t)column + 1) >> 32);
}

/* Between 0 and 1. That of ~bits is 1 less this one, without the loss of subtracting. */
ANYWHERE float uniform_of(uint32_t bits) {
    return ((float)bits + 0.5F) * 0x1p-32F;
}

#endif
