/* The fixed-point method for the block dtypes. Each run of BLOCK_LARGE elements of a becomes 16-bit integers
 * times a power of two, and their products with a part's codes are exact until they meet its scale. */
#ifndef KILN_KERNELS_CPU_QUANT_BLOCK_FIXED_H
#define KILN_KERNELS_CPU_QUANT_BLOCK_FIXED_H

#include "kernels/cpu/quant/block_parts.h"

#ifdef HAS_SHORT_PRODUCTS
enum {
    PART_VECTORS = PART / (2 * LANES)
};

/* A panel holds FIXED_PANEL of these, one for each row, and then as many for the next run. */
struct fixed_run {
    vec_shorts integers[PARTS][PART_VECTORS];
    vec totals; /* minus the sum of each part, in units, and then zeros */
    float unit;
};

_Static_assert(sizeof(struct fixed_run) <= FIXED_RUN_SIZE, "a run must fit in its room");

/* With two vectors to a part, the cheapest way to widen small codes leaves the even ones in the first and the
 * odd ones in the second, and makes them 256 times as large. */
INLINE bool deals_codes(kiln_dtype dtype) {
    return PART_VECTORS == 2 && dtype != KILN_Q8_0;
}

/* Of the first run of a row. */
INLINE int64_t fixed_row_index(const struct block_product *p, int64_t row) {
    return row / FIXED_PANEL * FIXED_PANEL * divide_up(p->depth, BLOCK_LARGE) + row % FIXED_PANEL;
}

bool ISA_SYMBOL(quant_fix_row)(const struct block_product *product, int64_t row, const struct block *a);
void ISA_SYMBOL(quant_multiply_fixed)(const struct block_product *product);
#endif

#endif
