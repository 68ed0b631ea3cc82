/* A seeded generator (SplitMix64) for the data that kernels are checked on. */
#ifndef KILN_KERNELS_RANDOM_H
#define KILN_KERNELS_RANDOM_H

#include <stdint.h>

static inline uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From `low` to `high`, both included. */
static inline int64_t random_between(uint64_t *state, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(state) % (uint64_t)(high - low + 1));
}

/* Of either sign, from 1/8 to 1 in size: no term of a sum is small enough to go missing unseen. */
static inline float random_value(uint64_t *state) {
    uint64_t bits = random_bits(state);
    float size = 0.125F + (float)(int32_t)(bits >> 40) * (0.875F * 0x1p-24F);
    return size * (float)((int)(bits & 2) - 1);
}

#endif
