/* The streaming kernel for w[N, K]: four rows of w come from memory once and meet every panel of a. Each sum
 * has a register to itself and the same steps whatever the row count, so its bits are its own. */
#include "kernels/cpu/gemm/isa.h"

/* The processor prefetches one stream in each page. So where memory sets the pace, rows of w that are shorter
 * than a page are taken from DOT_COLS stretches far apart, which at K = 576 is twice as fast as neighbours.
 */
enum {
    PAGE_BYTES = 4096,
    FOUR = 4,              /* rows that share a pass over w, even where a panel holds three */
    NEAR_AHEAD_BYTES = 512 /* enough to carry such a stream into its next page */
};

/* One panel of a against DOT_COLS columns of b, over at most DOT_CHUNK of k. */
struct chunk {
    const float *a;
    const char *b[DOT_COLS];
    int64_t depth;
    float *sums;
    int64_t sums_stride;
    int64_t gap;                 /* from each of the columns to the next */
    uintptr_t ahead, ahead_step; /* the offset from each b to prefetch, and its growth with each line */
};

INLINE void add_line(kiln_dtype dtype, int rows, vec sums[DOT_ROWS][DOT_COLS], const float *a,
                     const char *const b[DOT_COLS], int64_t offset) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        vec factors[DOT_ROWS];
        UNROLL
        for (int64_t i = 0; i < rows; i++)
            factors[i] = vec_load(KILN_F32, a + (i * 2 + half) * LANES);
        UNROLL
        for (int j = 0; j < DOT_COLS; j++) {
            vec weights = vec_load_dealt(dtype, b[j] + offset, half);
            UNROLL
            for (int i = 0; i < rows; i++)
                sums[i][j] = vec_accumulate(factors[i], weights, sums[i][j]);
        }
        /* Keeps the compiler from holding b's loads for the second half, which would spill the sums. */
        __asm__ volatile("" ::: "memory");
    }
}

INLINE void add_to_sums(float *sums, int64_t gap, quad added) {
    if (gap == 1) {
        quad total;
        memcpy(&total, sums, sizeof total);
        total += added;
        memcpy(sums, &total, sizeof total);
        return;
    }
    UNROLL
    for (int j = 0; j < DOT_COLS; j++)
        sums[j * gap] += added[j];
}

INLINE void multiply_chunk(kiln_dtype dtype, int rows, struct chunk c) {
    const int64_t size = float_size(dtype), whole = c.depth / LINE * LINE * size;
    vec sums[DOT_ROWS][DOT_COLS];
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < DOT_COLS; j++)
            sums[i][j] = vec_splat(0);
    }
    for (int64_t offset = 0; offset < whole; offset += LINE * size, c.a += (int64_t)DOT_ROWS * LINE) {
        UNROLL
        for (int j = 0; j < DOT_COLS; j++)
            prefetch_to_l2((uintptr_t)c.b[j] + c.ahead);
        c.ahead += c.ahead_step;
        add_line(dtype, rows, sums, c.a, c.b, offset);
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        add_to_sums(c.sums + i * c.sums_stride, c.gap,
                    vec_sums(sums[i][0], sums[i][1], sums[i][2], sums[i][3]));
}

INLINE void multiply_panel(kiln_dtype dtype, int64_t rows, const struct chunk *chunk) {
    UNROLL
    for (int count = 1; count <= DOT_ROWS; count++)
        if (smaller(rows, DOT_ROWS) == count)
            multiply_chunk(dtype, count, *chunk);
}

/* A panel of three rows and the first of the next, against two of the columns. */
INLINE void multiply_four(kiln_dtype dtype, struct chunk c, int64_t a_panel, int64_t col) {
    const int64_t size = float_size(dtype), whole = c.depth / LINE * LINE * size;
    const char *const b[2] = {c.b[col], c.b[col + 1]};
    vec sums[FOUR][2] = {{{0}}};
    for (int64_t offset = 0; offset < whole; offset += LINE * size, c.a += (int64_t)DOT_ROWS * LINE) {
        prefetch_to_l2((uintptr_t)b[0] + (uintptr_t)offset + c.ahead);
        prefetch_to_l2((uintptr_t)b[1] + (uintptr_t)offset + c.ahead);
        UNROLL
        for (int64_t half = 0; half < 2; half++) {
            const vec left = vec_load_dealt(dtype, b[0] + offset, (int)half),
                      right = vec_load_dealt(dtype, b[1] + offset, (int)half);
            UNROLL
            for (int64_t i = 0; i < FOUR; i++) {
                const vec factor =
                    vec_load(KILN_F32, c.a + (i < DOT_ROWS ? i * LINE : a_panel) + half * LANES);
                sums[i][0] = vec_accumulate(factor, left, sums[i][0]);
                sums[i][1] = vec_accumulate(factor, right, sums[i][1]);
            }
            __asm__ volatile("" ::: "memory"); /* as in add_line */
        }
    }
    UNROLL
    for (int j = 0; j < 2; j++) {
        const quad added = vec_sums(sums[0][j], sums[1][j], sums[2][j], sums[3][j]);
        UNROLL
        for (int i = 0; i < FOUR; i++)
            c.sums[i * c.sums_stride + (col + j) * c.gap] += added[i];
    }
}

/* The panels share the work of prefetching the next chunk. */
static void multiply_all_panels(const struct product *p, struct chunk chunk) {
    int64_t a_panel = DOT_ROWS * round_up(p->depth, LINE);
    if (DOT_ROWS == FOUR - 1 && p->rows == FOUR) {
        for (int64_t col = 0; col < DOT_COLS; col += 2)
            WITH_DTYPE(p->b.dtype, multiply_four, chunk, a_panel, col);
        return;
    }
    for (int64_t row = 0; row < p->rows; row += DOT_ROWS) {
        WITH_DTYPE(p->b.dtype, multiply_panel, p->rows - row, &chunk);
        chunk.a += a_panel;
        chunk.sums += DOT_ROWS * p->sums_stride;
        chunk.ahead += (uintptr_t)chunk.depth / LINE * chunk.ahead_step;
    }
}

/* The last, partial line is a chunk of its own, from a copy padded with zeros. */
static void multiply_tail(const struct product *p, struct chunk chunk) {
    char padded[DOT_COLS][LINE * sizeof(float)] = {{0}};
    for (int j = 0; j < DOT_COLS; j++) {
        memcpy(padded[j], chunk.b[j], (size_t)(chunk.depth * float_size(p->b.dtype)));
        chunk.b[j] = padded[j];
    }
    chunk.depth = LINE;
    multiply_all_panels(p, chunk);
}

/* 0 after the last: the columns beyond are another thread's. */
static int64_t bytes_to_next_chunk(const struct product *p, int64_t col, int64_t k) {
    int64_t size = float_size(p->b.dtype);
    if (k + DOT_CHUNK < p->depth)
        return DOT_CHUNK * size;
    return col + DOT_COLS < p->cols ? DOT_COLS * p->b.col_stride - k * size : 0;
}

void ISA_SYMBOL(gemm_dot)(const struct product *p) {
    const int64_t size = float_size(p->b.dtype), whole = p->depth / LINE * LINE;
    const bool spread =
        p->rows <= larger(DOT_ROWS, FOUR) && p->b.col_stride > 0 && p->b.col_stride < PAGE_BYTES;
    const int64_t groups = divide_up(p->cols, DOT_COLS), step = spread ? 1 : DOT_COLS;
    if (!p->accumulate)
        memset(p->sums, 0, (size_t)(p->rows * p->sums_stride) * sizeof(float));
    struct chunk chunk = {.sums_stride = p->sums_stride,
                          .gap = spread ? groups : 1,
                          .ahead_step = (uintptr_t)divide_up(LINE * size, divide_up(p->rows, DOT_ROWS))};
    for (int64_t col = 0; col < groups * step; col += step) {
        for (int64_t k = 0; k < p->depth; k += chunk.depth) {
            chunk.a = p->a + k * DOT_ROWS;
            chunk.sums = p->sums + col;
            chunk.depth = k < whole ? smaller(whole - k, DOT_CHUNK) : p->depth - k;
            for (int j = 0; j < DOT_COLS; j++) /* past the edge, the last column again */
                chunk.b[j] =
                    p->b.data + smaller(col + j * chunk.gap, p->cols - 1) * p->b.col_stride + k * size;
            chunk.ahead = spread ? NEAR_AHEAD_BYTES : (uintptr_t)bytes_to_next_chunk(p, col, k);
            if (k < whole)
                multiply_all_panels(p, chunk);
            else
                multiply_tail(p, chunk);
        }
    }
}
