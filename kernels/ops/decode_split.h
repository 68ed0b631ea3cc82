/* How kernels divide a long sequence's keys. It decides the order of summation, so only the sequence's own
 * length enters. Device code includes this file too. */
#ifndef KILN_KERNELS_DECODE_SPLIT_H
#define KILN_KERNELS_DECODE_SPLIT_H

#include "kernels/core/anywhere.h"
#include "kernels/ops/decode_problem.h"

enum {
    DECODE_KEY_GRAIN = 32,
    DECODE_CHUNK_GRAIN = 256,
    DECODE_MAX_SPLITS = 16,
};

/* Split s has the keys from origin + s * chunk on. Those before `first` are outside the window. */
struct decode_split {
    int32_t first, origin, chunk, count;
};

/* Any length gives a count from 0 to DECODE_MAX_SPLITS. */
ANYWHERE struct decode_split decode_split_of(const struct decode_problem *problem, int32_t keys) {
    keys = keys > 0 && keys <= problem->most_keys ? keys : 0;
    int32_t first = problem->window && keys > problem->window ? keys - problem->window : 0;
    struct decode_split split = {first, first & -DECODE_KEY_GRAIN, DECODE_SHORT_KEYS, keys > 0};
    if (keys - split.origin > DECODE_SHORT_KEYS) {
        uint32_t grains = (uint32_t)(keys - split.origin + DECODE_CHUNK_GRAIN - 1) / DECODE_CHUNK_GRAIN;
        uint32_t each = (grains + DECODE_MAX_SPLITS - 1) / DECODE_MAX_SPLITS;
        split.chunk = (int32_t)each * DECODE_CHUNK_GRAIN;
        split.count = (int32_t)((grains + each - 1) / each);
    }
    return split;
}

ANYWHERE int32_t decode_most_splits(const struct decode_problem *problem) {
    int32_t grains = (problem->most_keys + DECODE_CHUNK_GRAIN - 1) / DECODE_CHUNK_GRAIN;
    return problem->most_keys <= DECODE_SHORT_KEYS ? 1
           : grains < DECODE_MAX_SPLITS            ? grains
                                                   : DECODE_MAX_SPLITS;
}

#endif
