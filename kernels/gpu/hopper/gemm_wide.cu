// Compute-bound GEMM.
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/hopper/wide_finisher.cuh"

HOPPER_KERNEL(hopper_wide_128x256, WideFinisher, 2, 256, 1)
HOPPER_KERNEL(hopper_wide_128x224, WideFinisher, 2, 224, 1)
HOPPER_KERNEL(hopper_wide_128x192, WideFinisher, 2, 192, 1)
HOPPER_KERNEL(hopper_wide_128x144, WideFinisher, 2, 144, 1)
HOPPER_KERNEL(hopper_wide_128x128, WideFinisher, 2, 128, 1)
HOPPER_KERNEL(hopper_wide_128x96, WideFinisher, 2, 96, 1)
HOPPER_KERNEL(hopper_wide_128x64, WideFinisher, 2, 64, 1)
HOPPER_KERNEL(hopper_wide_64x128, WideFinisher, 1, 128, 1)
HOPPER_KERNEL(hopper_wide_64x96, WideFinisher, 1, 96, 1)
HOPPER_KERNEL(hopper_wide_64x64, WideFinisher, 1, 64, 1)
