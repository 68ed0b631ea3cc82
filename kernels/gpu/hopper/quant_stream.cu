// The streaming kernels for the fewest rows, which need no launch before them.
#include "kernels/gpu/hopper/stream.cuh"
#include "kernels/gpu/hopper/stream_warp_product.cuh"

STREAM_KERNEL(hopper_stream, WarpProduct, 8)
STREAM_KERNEL(hopper_stream, WarpProduct, 16)
STREAM_KERNEL(hopper_stream, WarpProduct, 32)
