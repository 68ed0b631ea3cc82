/* The problem of rope. Device code includes this file too.
 *
 * Pair i is columns i and pairs + i, or 2i and 2i + 1 when interleaved. With c and s the cosine and the sine
 * of the f32 product position * frequency, each times `scale`, (x, y) becomes (x c - y s, y c + x s). */
#ifndef KILN_KERNELS_ROPE_PROBLEM_H
#define KILN_KERNELS_ROPE_PROBLEM_H

#include "kernels/core/sine.h"
#include "kernels/ops/walk.h"

enum {
    ROPE_MAX_SIZE = 16384, /* of the columns that turn */
    ROPE_TOKEN_AXIS = 2,   /* the first of the walk's; before it come the columns that turn, and the heads */
};

struct rope_problem {
    int64_t tokens;
    int32_t pairs, interleaved;
    float scale;
    uint64_t frequencies;     /* f32, or 0 for rope_frequency's */
    int64_t frequency_stride; /* in bytes */
    double ratio;             /* of one frequency to the one before */
    struct walk walk; /* a is x and out's dtype is any of f16, bf16 and f32; b holds i32 or i64 positions */
};

/* A pair's default frequency. Every device works it out in these steps, since a large position would magnify
 * a difference in the last bit. */
ANYWHERE float rope_frequency(double ratio, int pair) {
    double power = 1;
    for (; pair; pair >>= 1) {
        power *= pair & 1 ? ratio : 1;
        ratio *= ratio;
    }
    return (float)power;
}

#ifndef __cplusplus
#include "kernels/ops/call.h"

extern const struct family rope_family;

/* The operands of rope_op. */
enum {
    ROPE_X,
    ROPE_POSITIONS,
    ROPE_FREQUENCIES,
    ROPE_OUT,
    ROPE_OPERAND_COUNT
};

/* Of a checked call. It has no walk if the output is empty or no column turns. */
struct rope_problem rope_problem_of(const struct call *call);
#endif

#endif
