// The tiled GEMM's sizes for every target.
#include "kernels/gpu/portable/gemm_tiled.h"

GEMM_KERNEL(tiled_128x128_f16, 2, gemm_tiled<KILN_F16, 128, 128, 2>)
GEMM_KERNEL(tiled_128x128_bf16, 2, gemm_tiled<KILN_BF16, 128, 128, 2>)
GEMM_KERNEL(tiled_64x64_f16, 2, gemm_tiled<KILN_F16, 64, 64, 2>)
GEMM_KERNEL(tiled_64x64_bf16, 2, gemm_tiled<KILN_BF16, 64, 64, 2>)
