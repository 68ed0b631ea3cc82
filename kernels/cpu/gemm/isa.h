/* Shared by the files that are compiled once per instruction set: register tiles and entry points. */
#ifndef KILN_KERNELS_CPU_GEMM_ISA_H
#define KILN_KERNELS_CPU_GEMM_ISA_H

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/gemm/kernels.h"
#include "kernels/cpu/simd/vector.h"

/* Sums take three quarters of the registers, and operands the rest. */
enum {
    LINE = 2 * LANES,
    OUTER_ROWS = REGISTERS * 3 / 4 / 2,
    AXPY_ROWS = 32, /* with more, packing b pays */
    DOT_COLS = 4,
    DOT_ROWS = REGISTERS * 3 / 4 / DOT_COLS,
};

void ISA_SYMBOL(gemm_pack_a)(float *to, const struct block *a, int64_t rows, int64_t depth,
                             enum gemm_method method, kiln_dtype precision);
void ISA_SYMBOL(gemm_pack_b)(float *to, const struct block *b, int64_t depth, int64_t cols);
void ISA_SYMBOL(gemm_outer)(const struct product *product);
void ISA_SYMBOL(gemm_axpy)(const struct product *product);
void ISA_SYMBOL(gemm_dot)(const struct product *product);
void ISA_SYMBOL(gemm_finish)(const struct epilogue *epilogue);
void ISA_SYMBOL(gemm_combine)(const struct combining *combining);

#endif
