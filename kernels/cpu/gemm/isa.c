#include "kernels/cpu/gemm/isa.h"

const struct gemm_kernels ISA_SYMBOL(gemm_kernels) = {
    .line = LINE,
    .panel_rows = {[METHOD_OUTER] = OUTER_ROWS, [METHOD_AXPY] = AXPY_ROWS, [METHOD_DOT] = DOT_ROWS},
    .pack_a = ISA_SYMBOL(gemm_pack_a),
    .pack_b = ISA_SYMBOL(gemm_pack_b),
    .multiply = {[METHOD_OUTER] = ISA_SYMBOL(gemm_outer),
                 [METHOD_AXPY] = ISA_SYMBOL(gemm_axpy),
                 [METHOD_DOT] = ISA_SYMBOL(gemm_dot)},
    .finish = ISA_SYMBOL(gemm_finish),
    .combine = ISA_SYMBOL(gemm_combine),
};
