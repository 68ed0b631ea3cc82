/* The dtypes of 8 and 4 bits in plain C: the four fp8 kinds, e8m0, e2m1, i8, u8, i4 and u4. */
#ifndef KILN_PROTOCOL_NARROW_H
#define KILN_PROTOCOL_NARROW_H

#include <stdint.h>

#include "protocol/kiln_types.h"

/* Exact. */
float narrow_decode(kiln_dtype dtype, uint8_t code);

/* Rounds to nearest even and saturates, infinities too. NaN stays NaN, or is 0 in a dtype that has none. In
 * e8m0 a tie goes up, and a negative value is NaN. */
uint8_t narrow_encode(kiln_dtype dtype, float value);

/* Element `index`, which may be negative, of 4-bit codes. */
static inline uint8_t packed_get(const void *data, int64_t index) {
    return ((const uint8_t *)data)[index >> 1] >> (index & 1) * 4 & 0xf;
}

/* Rewrites the whole byte, so two threads must not share one. */
static inline void packed_set(void *data, int64_t index, uint8_t code) {
    uint8_t *byte = (uint8_t *)data + (index >> 1);
    *byte = (uint8_t)(index & 1 ? (*byte & 0x0f) | code << 4 : (*byte & 0xf0) | code);
}

#endif
