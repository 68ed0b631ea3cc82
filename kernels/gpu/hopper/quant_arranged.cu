// The streaming kernels that multiply with wgmma, and the copy of a that they read.
#include "kernels/gpu/hopper/stream.cuh"
#include "kernels/gpu/hopper/stream_arrange.cuh"
#include "kernels/gpu/hopper/stream_group_product.cuh"

KERNEL(hopper_arrange, ARRANGE_THREADS, 1, hopper_arrange_args, arrange)
STREAM_KERNEL(hopper_arranged, GroupProduct, 16)
STREAM_KERNEL(hopper_arranged, GroupProduct, 32)
STREAM_KERNEL(hopper_arranged, GroupProduct, 64)
