/* Data in the block dtypes, in host memory, to check and time kernels on. */
#ifndef KILN_KERNELS_BLOCK_DATA_H
#define KILN_KERNELS_BLOCK_DATA_H

#include "protocol/kiln_types.h"

/* Fills `count` blocks with random bytes, and scales of either sign that keep every value within about 1. */
void blocks_fill_random(void *blocks, kiln_dtype dtype, int64_t count, uint64_t *random_state);

/* Multiplies the values of one block, to the precision of its scales. mxfp4 takes only the factor's power of
 * two, and has no NaN. */
void block_multiply(void *block, kiln_dtype dtype, float factor);

#endif
