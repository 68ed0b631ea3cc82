/* The narrow kernel's two products, which take rows in bunches. Their arrays go on to a whole bunch. */
#ifndef KILN_KERNELS_CPU_ATTENTION_BUNCH_H
#define KILN_KERNELS_CPU_ATTENTION_BUNCH_H

#include "kernels/cpu/attention/isa.h"

enum {
    BLOCK_KEYS = 32,
    BUNCH = 4, /* rows that share a load */
};

/* A value for each key of a block. */
typedef float block_row[BLOCK_KEYS];

/* A block's rows of one cache, in whole lines. While it is read, the rows of `ahead` are fetched. */
struct source {
    uintptr_t rows[BLOCK_KEYS]; /* past `count`, the last one again */
    uintptr_t ahead[BLOCK_KEYS];
    kiln_dtype dtype;
    int64_t count, size;
    int64_t ahead_step; /* bytes for each line */
};

/* products[row][key] = queries[row] . source[key] */
void ISA_SYMBOL(attention_dot_keys)(const struct source *source, const float *queries, int64_t stride,
                                    int64_t rows, block_row *products);

/* sums[row] += weights[row][key] * source[key], for each key in turn. */
void ISA_SYMBOL(attention_add_values)(const struct source *source, block_row *weights, int64_t rows,
                                      float *const *sums);

#endif
