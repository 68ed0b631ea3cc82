/* The GEMM kernels of one instruction set. They work on blocks that fit in cache, and sum in f32.
 *
 * Packed operands are f32, in lines of two vectors, with zeros past the last column:
 *   a: panels of a few rows; a panel holds, for each line's worth of k, one line per row
 *   b: panels one line wide; a panel holds one line for each k */
#ifndef KILN_KERNELS_CPU_GEMM_KERNELS_H
#define KILN_KERNELS_CPU_GEMM_KERNELS_H

#include <stdbool.h>

#include "kernels/ops/gemm_multi_problem.h"
#include "protocol/dtype.h"

enum {
    DOT_CHUNK = 1024 /* the dot kernel adds up its lanes after this much of k, which fixes its bits */
};

/* The first two add one k after another, so they give the same bits. */
enum gemm_method {
    METHOD_OUTER, /* reads packed b */
    METHOD_AXPY,  /* reads b in place, contiguous along n, for one panel of a */
    METHOD_DOT,   /* reads b in place, contiguous along k; each lane sums its own share of a chunk */
    METHOD_COUNT
};

/* Part of an operand. Strides count bytes. */
struct block {
    char *data;
    int64_t row_stride, col_stride;
    kiln_dtype dtype;
};

static inline bool lies_by_columns(const struct block *block) {
    return block->row_stride == dtype_size(block->dtype) && block->col_stride > block->row_stride;
}

/* sums[rows, cols] = (or +=) a[rows, depth] * b[depth, cols]. Rows of `sums` are padded to whole lines. */
struct product {
    int64_t rows, cols, depth;
    float *sums;
    int64_t sums_stride;
    bool accumulate;
    const float *a, *packed_b;
    struct block b;
    const float *next_a, *next_b; /* packed blocks that the next product will read, or NULL */
};

/* out = act(alpha * sums + beta * c + bias), where absent operands have no dtype. */
struct epilogue {
    int64_t rows, cols;
    const float *sums;
    int64_t sums_stride;
    float alpha, beta;
    enum activation act;
    struct block c, bias, out;
};

/* out = ((first op terms[0]) op terms[1]) ..., in f32. out may be one of the terms. */
struct combining {
    int64_t rows, cols;
    int count;
    struct block first, terms[GEMM_MULTI_MOST], out;
    int32_t ops[GEMM_MULTI_MOST];
};

struct gemm_kernels {
    int line; /* floats in a line */
    int panel_rows[METHOD_COUNT];
    /* Rounds a to `precision`, which is b's dtype. */
    void (*pack_a)(float *to, const struct block *a, int64_t rows, int64_t depth, enum gemm_method method,
                   kiln_dtype precision);
    void (*pack_b)(float *to, const struct block *b, int64_t depth, int64_t cols);
    void (*multiply[METHOD_COUNT])(const struct product *product);
    void (*finish)(const struct epilogue *epilogue);
    void (*combine)(const struct combining *combining);
};

extern const struct gemm_kernels gemm_kernels_generic, gemm_kernels_avx2, gemm_kernels_avx512;

#endif
