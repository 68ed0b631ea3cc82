/* Holds kernels/gpu/cuda_abi.h against the toolkit's cuda.h. It passes if it compiles. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* cuda.h spells 64 bits in both ways, which C tells apart. */
#define uint64_t unsigned long long

#include <cuda.h>

#include "kernels/gpu/cuda_abi.h"
#include "kernels/gpu/kernel_args.h"
#include "tests/gpu/abi_check.h"

SAME(0, CUDA_SUCCESS);
SAME(CUDA_ABI_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_ABI_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(CUDA_ABI_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(CUDA_ABI_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(CUDA_ABI_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(CUDA_ABI_L2_BYTES, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
SAME(CUDA_ABI_SHARED_BYTES_OPT_IN, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME(CUDA_ABI_FUNCTION_STATIC_SHARED, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME(CUDA_ABI_FUNCTION_DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME(CUDA_ABI_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(CUDA_ABI_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(CUDA_ABI_HOST_DEVICE_MAP, CU_MEMHOSTALLOC_DEVICEMAP);
SAME(CUDA_ABI_LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
SAME(CUDA_ABI_LAUNCH_OVERLAP, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME(CUDA_ABI_MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
SAME(CUDA_ABI_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16);
SAME(CUDA_ABI_MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32);
SAME(CUDA_ABI_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE);
SAME(CUDA_ABI_MAP_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B);
SAME(CUDA_ABI_MAP_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B);
SAME(CUDA_ABI_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B);
SAME(CUDA_ABI_MAP_PROMOTE_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
SAME(0, CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME(0, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
SAME(0, CU_STREAM_WRITE_VALUE_DEFAULT);

SAME(sizeof(struct tensor_map), sizeof(CUtensorMap));

SAME_LAYOUT(struct cuda_launch_attribute, CUlaunchAttribute);
SAME_FIELD(struct cuda_launch_attribute, id, CUlaunchAttribute, id);
SAME_FIELD(struct cuda_launch_attribute, value, CUlaunchAttribute, value);
SAME_FIELD(struct cuda_launch_attribute, value[0], CUlaunchAttribute,
           value.programmaticStreamSerializationAllowed);
SAME_FIELD(struct cuda_launch_attribute, value[0], CUlaunchAttribute, value.clusterDim.x);
SAME_FIELD(struct cuda_launch_attribute, value[2], CUlaunchAttribute, value.clusterDim.z);

SAME_LAYOUT(struct cuda_launch_config, CUlaunchConfig);
SAME_FIELD(struct cuda_launch_config, grid[0], CUlaunchConfig, gridDimX);
SAME_FIELD(struct cuda_launch_config, grid[2], CUlaunchConfig, gridDimZ);
SAME_FIELD(struct cuda_launch_config, block[0], CUlaunchConfig, blockDimX);
SAME_FIELD(struct cuda_launch_config, block[2], CUlaunchConfig, blockDimZ);
SAME_FIELD(struct cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_FIELD(struct cuda_launch_config, stream, CUlaunchConfig, hStream);
SAME_FIELD(struct cuda_launch_config, attributes, CUlaunchConfig, attrs);
SAME_FIELD(struct cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs);

#define gpu_stream CUstream_st
#define gpu_recording CUgraph_st
#define gpu_executable CUgraphExec_st
#define gpu_module CUmod_st
#define gpu_function CUfunc_st
#define cuda_launch_config CUlaunchConfig_st
#define cuDevicePrimaryCtxRetain(context, device) cuDevicePrimaryCtxRetain((CUcontext *)(context), device)
CUDA_ABI_FUNCTIONS(SAME_FUNCTION)

int main(void) {
    printf("cuda_abi.h agrees with the cuda.h of CUDA %d.%d\n", CUDA_VERSION / 1000,
           CUDA_VERSION % 1000 / 10);
    return EXIT_SUCCESS;
}
