/* Fixed-point rows of a against rows of blocks. A step keeps four sums: one row by four columns, two by two
 * or four by one. Each sum takes the same steps in all of them, so its bits are its own. */
#include "kernels/cpu/quant/block_fixed.h"

#ifdef HAS_SHORT_PRODUCTS
enum {
    SUMS = FIXED_PANEL,
    BATCH_COLS = 32, /* that stay in cache while every panel meets them */
    AHEAD_BYTES = 1024,
    CACHE_LINE = 64,
};

INLINE void widen_codes(kiln_dtype dtype, const uint8_t *block, int64_t part, vec_shorts to[PART_VECTORS]) {
    const part_bytes codes = part_codes(dtype, block, part);
#if LANES == 8
    if (deals_codes(dtype)) {
        to[0] = (part_pairs)codes << 8;
        to[1] = (part_pairs)codes & 0xff00;
        return;
    }
#endif
    const char *bytes =
        dtype == KILN_Q8_0 ? (const char *)block + offsetof(struct block_q8_0, codes) : (const char *)&codes;
    UNROLL
    for (int64_t i = 0; i < PART_VECTORS; i++)
        to[i] = vec_load_i8_shorts(bytes + i * 2 * LANES);
}

/* Adds one part of one column, at `position` in the runs, to each row's sum. */
INLINE void add_part(kiln_dtype dtype, int rows, vec *sums, const struct fixed_run *a, int64_t position,
                     const uint8_t *block, const struct part_factors *factors) {
    const int64_t part = block_elements(dtype) == BLOCK_LARGE ? position : 0;
    vec_shorts codes[PART_VECTORS];
    widen_codes(dtype, block, part, codes);
    vec scale = part_scale(dtype, block, factors, part, 0);
    if (dtype == KILN_Q6_K)
        scale = vec_join_halves(scale, part_scale(dtype, block, factors, part, 1));
    UNROLL
    for (int row = 0; row < rows; row++) {
        vec_mask dots = {0};
        UNROLL
        for (int i = 0; i < PART_VECTORS; i++)
            dots += vec_dot_shorts(codes[i], a[row].integers[position][i]);
        sums[row] = vec_accumulate(vec_from_ints(dots), scale, sums[row]);
    }
}

INLINE void add_large_block(kiln_dtype dtype, int rows, vec sums[SUMS], const struct fixed_run *a,
                            const uint8_t *const *b, int64_t offset) {
    struct part_factors factors[SUMS];
    UNROLL
    for (int j = 0; j < SUMS / rows; j++) {
        UNROLL
        for (int line = 0; line < block_bytes(dtype); line += CACHE_LINE)
            prefetch_to_l1((uintptr_t)b[j] + (uintptr_t)(offset + line + AHEAD_BYTES));
        read_factors(dtype, b[j] + offset, &factors[j]);
        if (!has_offsets(dtype))
            continue;
        UNROLL
        for (int row = 0; row < rows; row++)
            sums[j * rows + row] = vec_load_eight(factors[j].values + PARTS) * a[row].totals;
    }
    UNROLL
    for (int part = 0; part < PARTS; part++) {
        UNROLL
        for (int64_t j = 0; j < SUMS / rows; j++)
            add_part(dtype, rows, sums + j * rows, a, part, b[j] + offset, &factors[j]);
        /* Or the compiler would decode far ahead, and spill. */
        __asm__ volatile("" ::: "memory");
    }
}

INLINE void add_small_blocks(kiln_dtype dtype, int rows, vec sums[SUMS], const struct fixed_run *a,
                             const uint8_t *const *b, int64_t offset, int64_t count) {
    for (int64_t position = 0; position < count; position++, offset += block_bytes(dtype)) {
        UNROLL
        for (int64_t j = 0; j < SUMS / rows; j++) {
            prefetch_to_l1((uintptr_t)b[j] + (uintptr_t)(offset + AHEAD_BYTES));
            add_part(dtype, rows, sums + j * rows, a, position, b[j] + offset, NULL);
        }
    }
}

/* Sum j * rows + r is that of row r and column j. */
INLINE quad multiply_step(kiln_dtype dtype, int rows, const struct fixed_run *a, const uint8_t *const *b,
                          int64_t depth) {
    const int64_t run_bytes = (int64_t)BLOCK_LARGE / block_elements(dtype) * block_bytes(dtype);
    vec totals[SUMS] = {{0}};
    for (int64_t offset = 0; depth > 0; depth -= BLOCK_LARGE, offset += run_bytes, a += FIXED_PANEL) {
        vec sums[SUMS] = {{0}};
        if (block_elements(dtype) == BLOCK_LARGE)
            add_large_block(dtype, rows, sums, a, b, offset);
        else
            add_small_blocks(dtype, rows, sums, a, b, offset, smaller(depth, BLOCK_LARGE) / PART);
        UNROLL
        for (int i = 0; i < SUMS; i++)
            totals[i] = vec_fma(sums[i], vec_splat(a[i % rows].unit), totals[i]);
    }
    return vec_sums(totals[0], totals[1], totals[2], totals[3]);
}

struct batch {
    int64_t row, first_col, cols;
};

/* A step's columns lie far apart, so that each is a stream of its own for the processor to prefetch. */
INLINE void multiply_rows(kiln_dtype dtype, int rows, const struct block_product *p, struct batch batch) {
    const struct fixed_run *a = (const struct fixed_run *)p->fixed + fixed_row_index(p, batch.row);
    const int64_t gap = divide_up(batch.cols, SUMS / rows), stride = p->sums_stride;
    const uint8_t *first = (const uint8_t *)p->b.data + batch.first_col * p->b.col_stride;
    float *sums = p->sums + batch.row * stride + batch.first_col;
    for (int64_t col = 0; col < gap; col++) {
        const uint8_t *b[SUMS];
        UNROLL
        for (int j = 0; j < SUMS / rows; j++) /* past the edge, the last column again */
            b[j] = first + smaller(col + j * gap, batch.cols - 1) * p->b.col_stride;
        const quad added = multiply_step(dtype, rows, a, b, p->depth);
        UNROLL
        for (int i = 0; i < SUMS; i++)
            sums[i % rows * stride + col + i / rows * gap] += added[i];
    }
}

/* Three rows run as four. */
INLINE void multiply_panel(kiln_dtype dtype, const struct block_product *p, struct batch batch) {
    const int64_t rows = p->rows - batch.row;
    if (rows == 1)
        multiply_rows(dtype, 1, p, batch);
    else if (rows == 2)
        multiply_rows(dtype, 2, p, batch);
    else
        multiply_rows(dtype, FIXED_PANEL, p, batch);
}

void ISA_SYMBOL(quant_multiply_fixed)(const struct block_product *p) {
    const int64_t most = p->rows <= FIXED_PANEL ? p->cols : BATCH_COLS;
    for (int64_t col = 0; col < p->cols; col += most)
        for (int64_t row = 0; row < p->rows; row += FIXED_PANEL)
            WITH_BLOCK_DTYPE(p->b.dtype, multiply_panel, p,
                             (struct batch){row, col, smaller(p->cols - col, most)});
}
#endif
