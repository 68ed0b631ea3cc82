/* The compute-bound kernel: a panel of a stays in L1 while the panels of b stream past it from L2. */
#include "kernels/cpu/gemm/isa.h"

enum {
    STEPS_PER_PREFETCH = 4,
    B_PREFETCH_BYTES = 1024,
    CACHE_LINE = 64,
};

/* Memory to bring into L2 at an even pace while the kernel runs. */
struct lookahead {
    uintptr_t address, step;
};

struct panels {
    const float *a, *b;
    float *sums;
    struct lookahead next_a, next_b;
};

INLINE void add_outer_product(int rows, vec sums[OUTER_ROWS][2], const float *a, const float *b) {
    vec left = vec_load(KILN_F32, b), right = vec_load(KILN_F32, b + LANES);
    UNROLL
    for (size_t byte = 0; byte + CACHE_LINE <= LINE * sizeof(float); byte += CACHE_LINE)
        prefetch_to_l1((uintptr_t)b + B_PREFETCH_BYTES + byte);
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        vec factor = vec_splat(a[i * LINE]);
        sums[i][0] = vec_accumulate(factor, left, sums[i][0]);
        sums[i][1] = vec_accumulate(factor, right, sums[i][1]);
    }
}

INLINE void multiply_panels(int rows, const struct product *product, struct panels p) {
    const int64_t stride = product->sums_stride;
    vec sums[OUTER_ROWS][2];
    UNROLL
    for (int i = 0; i < rows; i++) {
        sums[i][0] = product->accumulate ? vec_load(KILN_F32, p.sums + i * stride) : vec_splat(0);
        sums[i][1] = product->accumulate ? vec_load(KILN_F32, p.sums + i * stride + LANES) : vec_splat(0);
    }
    int64_t left = product->depth;
    for (; left >= LINE; left -= LINE, p.a += (int64_t)OUTER_ROWS * LINE) {
#pragma GCC unroll 1
        for (const float *a = p.a; a < p.a + LINE; a += STEPS_PER_PREFETCH) {
            prefetch_to_l2(p.next_a.address += p.next_a.step);
            prefetch_to_l2(p.next_b.address += p.next_b.step);
            UNROLL
            for (int k = 0; k < STEPS_PER_PREFETCH; k++, p.b += LINE)
                add_outer_product(rows, sums, a + k, p.b);
        }
    }
    for (int64_t k = 0; k < left; k++, p.b += LINE)
        add_outer_product(rows, sums, p.a + k, p.b);
    UNROLL
    for (int i = 0; i < rows; i++) {
        vec_store(KILN_F32, p.sums + i * stride, sums[i][0]);
        vec_store(KILN_F32, p.sums + i * stride + LANES, sums[i][1]);
    }
}

static struct lookahead spread(const float *from, int64_t floats, int64_t prefetches) {
    int64_t step = divide_up(floats * (int64_t)sizeof(float), larger(prefetches, 1));
    return (struct lookahead){(uintptr_t)from, (uintptr_t)smaller(step, CACHE_LINE)};
}

INLINE int multiply_row_of_panels(int rows, const struct product *product, struct panels *p) {
    uintptr_t prefetches = (uintptr_t)product->depth / STEPS_PER_PREFETCH;
    for (int64_t col = 0; col < product->cols; col += LINE) {
        multiply_panels(rows, product, *p);
        p->b += product->depth * LINE;
        p->sums += LINE;
        p->next_a.address += prefetches * p->next_a.step;
        p->next_b.address += prefetches * p->next_b.step;
    }
    return rows;
}

/* A short panel runs as pieces whose row counts are powers of two. Returns how many rows ran. */
static int multiply_some_rows(int64_t rows, const struct product *product, struct panels *p) {
    if (rows >= OUTER_ROWS)
        return multiply_row_of_panels(OUTER_ROWS, product, p);
#if REGISTERS > 16
    if (rows >= 8)
        return multiply_row_of_panels(8, product, p);
#endif
    if (rows >= 4)
        return multiply_row_of_panels(4, product, p);
    if (rows >= 2)
        return multiply_row_of_panels(2, product, p);
    return multiply_row_of_panels(1, product, p);
}

void ISA_SYMBOL(gemm_outer)(const struct product *product) {
    int64_t a_panel = OUTER_ROWS * round_up(product->depth, LINE), cols = round_up(product->cols, LINE);
    int64_t prefetches = cols / LINE * (product->depth / STEPS_PER_PREFETCH);
    struct panels p = {.next_b = {(uintptr_t)product->a, 0}};
    if (product->next_b)
        p.next_b =
            spread(product->next_b, product->depth * cols, prefetches * divide_up(product->rows, OUTER_ROWS));
    for (int64_t row = 0; row < product->rows;) {
        const float *panel = product->a + row / OUTER_ROWS * a_panel;
        const float *after_last = product->next_a ? product->next_a : panel;
        p.a = panel + row % OUTER_ROWS * LINE;
        p.b = product->packed_b;
        p.sums = product->sums + row * product->sums_stride;
        p.next_a =
            spread(row + OUTER_ROWS < product->rows ? panel + a_panel : after_last, a_panel, prefetches);
        row += multiply_some_rows(product->rows - row, product, &p);
    }
}
