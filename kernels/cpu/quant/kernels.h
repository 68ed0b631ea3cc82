/* The kernels of one instruction set for quantized operands. They work on pieces of rows that fit in cache.
 * Arrays of floats that they read or write have room for a whole last vector: ROW_PADDING more is enough. */
#ifndef KILN_KERNELS_CPU_QUANT_KERNELS_H
#define KILN_KERNELS_CPU_QUANT_KERNELS_H

#include <stddef.h>

#include "kernels/cpu/gemm/kernels.h"
#include "protocol/blocks.h"
#include "protocol/dtype.h"

enum {
    LONGEST_LINE = 32,
    ROW_PADDING = LONGEST_LINE,
    QUAD = 4,  /* rows of b that meet a together */
    RUN = 128, /* a multiple of every line, and what one term of a split row covers */
    SPLIT_CHUNK = 8 * DOT_CHUNK,
    ROW_ZERO_DTYPES = DTYPES_PACKED | DTYPE_BIT(KILN_U8), /* for which multiply_row reads zeros */
    MAX_SPLIT_SIZE = 64 << 10,
    QUAD_BLOCKS = SPLIT_CHUNK / 32 + ROW_PADDING,
    FIXED_PANEL = 4,      /* rows of a that the fixed-point method takes together */
    FIXED_RUN_SIZE = 640, /* its room for BLOCK_LARGE elements of one */
    FIXED_STEP = 8192,    /* the most of k that it takes at once */
};

/* Element i is element offset + i * stride of `data`, as in element.h. */
struct strip {
    void *data;
    int64_t offset, stride;
    kiln_dtype dtype;
};

/* Element i is (values[i] - zeros[j]) * scales[j], where j is (i + phase) / block. */
struct coded_row {
    struct strip values;
    float *scales, *zeros;
    int32_t block, phase;
};

/* Part of a row in f32, as lines that start `step` floats apart. */
struct lines {
    float *data;
    int64_t step;
};

/* Elements `first` up to first + depth of four rows of b. The kernels that take it need rows that are
 * contiguous and start on whole bytes, and multiples of RUN up to SPLIT_CHUNK. */
struct quad_product {
    const struct coded_row *b;
    int64_t first, depth;
    uintptr_t ahead; /* bytes from each row to what is worth prefetching */
};

/* The scales and zeros of four rows of b, for the integer method. */
struct quad_blocks {
    float scales[QUAD][QUAD_BLOCKS];
    int32_t zeros[QUAD][QUAD_BLOCKS];
};

/* sums[rows, cols] += a[rows, depth] * b[depth, cols], where each column of b is contiguous blocks. `sums`
 * and `fixed` have room for whole panels of rows, and the rows of `sums` are padded to whole lines. */
struct block_product {
    int64_t rows, cols, depth;
    float *sums;
    int64_t sums_stride;
    void *fixed;
    struct block b;
};

struct quant_kernels {
    const struct gemm_kernels *gemm;

    /* Any dtype that is not complex. A strip without one reads as `absent`. */
    void (*read)(float *to, const struct strip *from, int64_t count, float absent);
    /* Dequantizes up to SPLIT_CHUNK elements, and fills the last line with zeros. */
    void (*expand)(struct lines to, const struct coded_row *row, int64_t first, int64_t count);
    /* Adds to `sums` with the bits of expand and then METHOD_DOT, for 4 or 8 bits in blocks of whole lines.
     */
    void (*multiply_row)(float sums[QUAD], struct lines a, const struct quad_product *product);

    /* The integer method of integer.h, or 0 and NULL: 4-bit codes in blocks of 32, 64 or whole runs. Only u4
     * may have zeros. */
    size_t split_size;
    /* Splits a row of a for any rows of b with these blocks. Here `first` is 0 and `ahead` is four rows. */
    void (*split)(void *to, struct lines a, const struct quad_product *product);
    /* Fills in the zeros; false when the method cannot take one of them. */
    bool (*take_zeros)(struct quad_blocks *to, const struct strip from[QUAD], int64_t count);
    /* Reads only the values of b. False, with nothing added, when the row of a could not be split. */
    bool (*multiply_split)(float sums[QUAD], const void *a, const struct coded_row b[QUAD],
                           const struct quad_blocks *blocks);

    /* The fixed-point method of block_fixed.h, or NULL. The first takes a contiguous row of a, and rounds f32
     * to bf16; it is false, and leaves anything, if that is not finite. */
    bool (*fix_row)(const struct block_product *product, int64_t row, const struct block *a);
    void (*multiply_fixed)(const struct block_product *product);

    /* gates = silu(gates) * ups */
    void (*gate)(float *gates, const float *ups, int64_t count);
    /* sums += weight * from, which needs no padding */
    void (*add_weighted)(float *sums, const float *from, float weight, int64_t count);

    /* Widens each column's range to hold its value. One that is not finite makes `highs` infinite. */
    void (*widen_ranges)(float *lows, float *highs, const float *values, int64_t count);
    /* Leaves the union of the ranges, and of 0, in range[0] and range[1]. */
    void (*join_ranges)(float range[2], const float *lows, const float *highs, int64_t count);
    /* A byte for each code, by the rule in convert_problem.h, with a scale and a zero for each column. */
    void (*encode)(uint8_t *codes, kiln_dtype dtype, const float *values, const float *scales,
                   const float *zeros, int64_t count);
};

extern const struct quant_kernels quant_kernels_generic, quant_kernels_avx2, quant_kernels_avx512;

#endif
