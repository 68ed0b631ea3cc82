#include "kernels/cpu/gemm/isa.h"

const struct gemm_kernels ISA_SYMBOL(gemm_kernels) = {
    .line = LINE,
    .outer_rows = OUTER_ROWS,
    .dot_rows = DOT_ROWS,
    .pack_a_outer = ISA_SYMBOL(gemm_pack_a_outer),
    .pack_a_dot = ISA_SYMBOL(gemm_pack_a_dot),
    .pack_b = ISA_SYMBOL(gemm_pack_b),
    .outer = ISA_SYMBOL(gemm_outer),
    .axpy = ISA_SYMBOL(gemm_axpy),
    .dot = ISA_SYMBOL(gemm_dot),
    .finish = ISA_SYMBOL(gemm_finish),
};
