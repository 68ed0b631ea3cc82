/* Shared by the files that are compiled once per instruction set. kernels.h describes the entry points. */
#ifndef KILN_KERNELS_CPU_QUANT_ISA_H
#define KILN_KERNELS_CPU_QUANT_ISA_H

#include "kernels/cpu/gemm/isa.h"
#include "kernels/cpu/quant/kernels.h"
#include "kernels/cpu/simd/codes.h"

_Static_assert((int)QUAD == (int)DOT_COLS && RUN % LONGEST_LINE == 0 && LONGEST_LINE % LINE == 0,
               "kernels.h must suit every instruction set");

enum {
    READ_AHEAD = 2048 /* bytes to prefetch past scales or zeros, whose rows are short and usually adjacent */
};

/* Where element `index` of a contiguous strip lies. A packed one must start a byte. */
INLINE const char *code_address(kiln_dtype dtype, const struct strip *strip, int64_t index) {
    return (const char *)strip->data + ((strip->offset + index) * code_bits(dtype) >> 3);
}

/* Steps through a row's blocks. */
struct block_walk {
    int64_t block, left; /* the one at hand, and how many of its elements remain */
};

INLINE struct block_walk start_walk(const struct coded_row *row, int64_t first) {
    uint32_t position = (uint32_t)(first + row->phase), block = (uint32_t)row->block;
    return (struct block_walk){position / block, block - position % block};
}

INLINE struct block_walk next_block(const struct coded_row *row, struct block_walk walk) {
    return (struct block_walk){walk.block + 1, row->block};
}

void ISA_SYMBOL(quant_read)(float *to, const struct strip *from, int64_t count, float absent);
void ISA_SYMBOL(quant_expand)(struct lines to, const struct coded_row *row, int64_t first, int64_t count);
void ISA_SYMBOL(quant_expand_blocks)(struct lines to, const struct strip *from, int64_t first, int64_t count);
void ISA_SYMBOL(quant_multiply_row)(float sums[QUAD], struct lines a, const struct quad_product *product);
void ISA_SYMBOL(quant_gate)(float *gates, const float *ups, int64_t count);
void ISA_SYMBOL(quant_add_weighted)(float *sums, const float *from, float weight, int64_t count);
void ISA_SYMBOL(quant_widen_ranges)(float *lows, float *highs, const float *values, int64_t count);
void ISA_SYMBOL(quant_join_ranges)(float range[2], const float *lows, const float *highs, int64_t count);
void ISA_SYMBOL(quant_encode)(uint8_t *codes, kiln_dtype dtype, const float *values, const float *scales,
                              const float *zeros, int64_t count);

#endif
