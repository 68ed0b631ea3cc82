/* The epilogue. Edges and odd strides take the same vector arithmetic, so they give the same bits. */
#include "kernels/cpu/gemm/isa.h"
#include "kernels/cpu/simd/activation.h"

INLINE char *element(const struct block *block, int64_t row, int64_t col) {
    return block->data + row * block->row_stride + col * block->col_stride;
}

INLINE vec load(const struct block *block, int64_t row, int64_t col, int64_t count) {
    return WITH_DTYPE(block->dtype, vec_gather, element(block, row, col), block->col_stride, count);
}

INLINE void finish(kiln_dtype dtype, struct epilogue e) {
    for (int64_t row = 0; row < e.rows; row++) {
        for (int64_t col = 0; col < e.cols; col += LANES) {
            int64_t count = e.cols - col;
            char *out = element(&e.out, row, col);
            prefetch_to_l1((uintptr_t)out + (uintptr_t)(2 * e.out.row_stride));
            vec value = vec_load(KILN_F32, e.sums + row * e.sums_stride + col) * e.alpha;
            if (e.c.dtype != KILN_DTYPE_NONE)
                value = vec_fma(load(&e.c, row, col, count), vec_splat(e.beta), value);
            if (e.bias.dtype != KILN_DTYPE_NONE)
                value += load(&e.bias, row, col, count);
            if (e.act != ACT_NONE)
                value = vec_activate(e.act, value);
            vec_scatter(dtype, out, e.out.col_stride, count, value);
        }
    }
}

void ISA_SYMBOL(gemm_finish)(const struct epilogue *epilogue) {
    WITH_DTYPE(epilogue->out.dtype, finish, *epilogue);
}
