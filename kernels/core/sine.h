/* Sine and cosine of any f32, each within 2e-7. Host and device code include this file: AMD's devices have no
 * maths library, and the host's does not vectorise. */
#ifndef KILN_KERNELS_SINE_H
#define KILN_KERNELS_SINE_H

#include <stdint.h>

#include "kernels/core/anywhere.h"

#define SINE_NEAR_LIMIT 0x1p24F /* up to here, one product in double precision reduces an angle */

struct turn {
    float cosine, sine;
};

/* `quarters` counts right angles, and is below 2^50. */
ANYWHERE struct turn turn_by_quarters(double quarters) {
    const double rounder = 0x1.8p52,
                 shifted = quarters + rounder; /* the nearest integer is in its low bits */
    uint64_t bits;
    __builtin_memcpy(&bits, &shifted, sizeof bits);
    const uint32_t quadrant = (uint32_t)bits;
    const float x = (float)((quarters - (shifted - rounder)) * 1.5707963267948966), square = x * x;
    float odd = fused(square, 1.0F / 362880, -1.0F / 5040), even = fused(square, 1.0F / 40320, -1.0F / 720);
    odd = fused(square, fused(square, odd, 1.0F / 120), -1.0F / 6);
    even = fused(square, fused(square, even, 1.0F / 24), -0.5F);
    const float sine = fused(x * square, odd, x), cosine = fused(square, even, 1);
    const float first = quadrant & 1 ? sine : cosine, second = quadrant & 1 ? cosine : sine;
    const struct turn turn = {(quadrant + 1) & 2 ? -first : first, quadrant & 2 ? -second : second};
    return turn;
}

/* For an angle within SINE_NEAR_LIMIT. It has no branch, so a loop of it vectorises. */
ANYWHERE struct turn turn_by_near(float angle) {
    return turn_by_quarters(angle * 0.6366197723675814);
}

/* `piece` has at most 29 bits, so the product is exact, and so is dropping its whole turns. */
ANYWHERE double quarters_of_piece(float angle, double piece) {
    const double turns = angle * piece / 4;
    return 4 * (turns - __builtin_rint(turns));
}

ANYWHERE struct turn turn_by(float angle) {
    double quarters = angle * 0.6366197723675814;
    if (__builtin_fabsf(angle) > SINE_NEAR_LIMIT) /* the pieces add up to 2 / pi */
        quarters = quarters_of_piece(angle, 0x1.45f306dp-1) + quarters_of_piece(angle, 0x1.9391054p-30) +
                   quarters_of_piece(angle, 0x1.4fe13abp-59) + quarters_of_piece(angle, 0x1.d1f534dp-88) +
                   quarters_of_piece(angle, 0x1.b81b6c5p-117) + quarters_of_piece(angle, 0x1.5993c4p-148);
    return turn_by_quarters(quarters);
}

#endif
