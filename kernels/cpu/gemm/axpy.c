/* The bandwidth-bound kernel for w[K, N]: a few rows of b at a time stream into sums that stay in L1. */
#include "kernels/cpu/gemm/isa.h"

enum {
    STEPS = REGISTERS / 4,         /* rows of b in one pass: a line of each fills half the registers */
    PREFETCH_BYTES = 4096 / STEPS, /* along each row: opening later rows early evicts these from cache */
};

INLINE void add_line(int steps, const struct product *p, const float *a, float *sums, vec b[STEPS][2]) {
    for (int64_t row = 0; row < p->rows; row++, a += LINE, sums += p->sums_stride) {
        vec left = vec_load(KILN_F32, sums), right = vec_load(KILN_F32, sums + LANES);
        UNROLL
        for (int k = 0; k < steps; k++) {
            left = vec_fma(vec_splat(a[k]), b[k][0], left);
            right = vec_fma(vec_splat(a[k]), b[k][1], right);
        }
        vec_store(KILN_F32, sums, left);
        vec_store(KILN_F32, sums + LANES, right);
    }
}

INLINE void add_rows(kiln_dtype dtype, int steps, const struct product *p, int64_t first) {
    const int64_t size = float_size(dtype), stride = p->b.row_stride;
    const float *a = p->a + first / LINE * AXPY_ROWS * LINE + first % LINE;
    const char *from = p->b.data + first * stride;
    const int64_t width = p->cols * size, lead = smaller(PREFETCH_BYTES, width);
    vec b[STEPS][2];
    int64_t col = 0;
    for (; col + LINE <= p->cols; col += LINE, from += LINE * size) {
        int64_t ahead = col * size + lead < width ? lead : lead - width + steps * stride;
        UNROLL
        for (int k = 0; k < steps; k++) {
            prefetch_to_l2((uintptr_t)from + (uintptr_t)(k * stride + ahead));
            b[k][0] = vec_load(dtype, from + k * stride);
            b[k][1] = vec_load(dtype, from + k * stride + LANES * size);
        }
        add_line(steps, p, a, p->sums + col, b);
    }
    if (col == p->cols)
        return;
    UNROLL
    for (int k = 0; k < steps; k++) {
        char padded[LINE * sizeof(float)] = {0};
        memcpy(padded, from + k * stride, (size_t)((p->cols - col) * size));
        b[k][0] = vec_load(dtype, padded);
        b[k][1] = vec_load(dtype, padded + LANES * size);
    }
    add_line(steps, p, a, p->sums + col, b);
}

INLINE void axpy(kiln_dtype dtype, struct product p) {
    int64_t k = 0;
    if (p.rows == 1) /* the same loop, which then compiles without the one over rows */
        for (; k + STEPS <= p.depth; k += STEPS)
            add_rows(dtype, STEPS, &p, k);
    for (; k + STEPS <= p.depth; k += STEPS)
        add_rows(dtype, STEPS, &p, k);
    for (; k < p.depth; k++)
        add_rows(dtype, 1, &p, k);
}

void ISA_SYMBOL(gemm_axpy)(const struct product *product) {
    if (!product->accumulate)
        memset(product->sums, 0, (size_t)(product->rows * product->sums_stride) * sizeof(float));
    WITH_DTYPE(product->b.dtype, axpy, *product);
}
