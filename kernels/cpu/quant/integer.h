/* Multiplies 4-bit codes as integers, which takes under half the instructions of widening them to f32.
 *
 * The sixteen activations that meet one lane of a run are split into three signed bytes each, in units of a
 * power of two that follows the largest. Whatever those 21 bits leave out becomes a further term over the
 * same run, so 16-bit activations lose nothing. Sums within a term, and its zero point, are exact in 32 bits.
 */
#ifndef KILN_KERNELS_CPU_QUANT_INTEGER_H
#define KILN_KERNELS_CPU_QUANT_INTEGER_H

#include "kernels/cpu/quant/isa.h"

#ifdef HAS_BYTE_PRODUCTS
enum {
    PER_LANE = 8, /* codes, in one load */
    DIGITS = 3,
    DIGIT_BITS = 7,
    MAX_TERMS = 2 * SPLIT_CHUNK / RUN
};

/* Lane by lane, sixteen activations of a run as unit * (d0 + 2^7 d1 + 2^14 d2). */
struct term {
    vec_bits digits[2][2][DIGITS]; /* for each load of codes, for its low and its high nibbles */
    vec_bits total;                /* of the sixteen, in units; times the bias, for codes that have one */
    vec unit;
    int64_t offset, block; /* bytes into the chunk of b, and the run's first block */
    uintptr_t ahead;       /* bytes from the first row of b to what this term prefetches */
};

struct split_chunk {
    int64_t count; /* 0 when it could not be split */
    struct term terms[MAX_TERMS];
};

_Static_assert(RUN == 2 * LANES * PER_LANE && LANES == PER_LANE, "a load's activations must be a square");
_Static_assert(sizeof(struct split_chunk) <= MAX_SPLIT_SIZE, "a row must fit in its share of the workspace");

/* Codes are multiplied as unsigned bytes: value * multiplier + bias. */
INLINE float multiplier(kiln_dtype dtype) {
    return dtype == KILN_E2M1 ? 2 : 1;
}

/* Of i4 and e2m1, which come without zeros. That of u4 is its zero. */
INLINE uint32_t bias(kiln_dtype dtype) {
    return dtype == KILN_E2M1 ? 12 : 8;
}

/* With several blocks in a run, its two loads are dealt out so that a lane stays within one. */
INLINE bool has_short_blocks(const struct coded_row *row) {
    return row->block < RUN;
}

/* Which of a run's 32-bit words each lane of a load holds. */
INLINE vec_bits words_of_load(bool short_blocks, int load) {
    vec_bits lanes = vec_lane_numbers();
    return short_blocks ? vec_deal(lanes, lanes + LANES, load) : lanes + (uint32_t)load * LANES;
}

void ISA_SYMBOL(quant_split)(void *to, struct lines a, const struct quad_product *product);
bool ISA_SYMBOL(quant_take_zeros)(struct quad_blocks *to, const struct strip from[QUAD], int64_t count);
bool ISA_SYMBOL(quant_multiply_split)(float sums[QUAD], const void *a, const struct coded_row b[QUAD],
                                      const struct quad_blocks *blocks);
#endif

#endif
