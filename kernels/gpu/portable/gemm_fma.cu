// The f32 GEMM's sizes.
#include "kernels/gpu/portable/gemm_fma.h"

template <int SIZE> DEVICE void gemm_fma(const gate &gate, const portable_gemm_args &args) {
    fma_product<SIZE>(gate, OneTerm{args});
}

GEMM_KERNEL(fma_128x128_f32, 1, gemm_fma<128>)
GEMM_KERNEL(fma_64x64_f32, 2, gemm_fma<64>)
