// The tiled GEMM's size for targets whose units have the registers and the shared memory for two such blocks.
#include "kernels/gpu/portable/gemm_tiled.h"

constexpr int WAVES_DOWN = PORTABLE_THREADS / WAVE / 2;

GEMM_KERNEL(tiled_256x128_f16, 2, gemm_tiled<KILN_F16, 256, 128, WAVES_DOWN>)
GEMM_KERNEL(tiled_256x128_bf16, 2, gemm_tiled<KILN_BF16, 256, 128, WAVES_DOWN>)
