/* The part of CUDA's driver ABI that kiln uses, so that it builds without the toolkit.
 * tests/gpu/cuda_abi_test.c checks all of it against cuda.h. */
#ifndef KILN_GPU_CUDA_ABI_H
#define KILN_GPU_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

struct gpu_stream;
struct gpu_module;
struct gpu_function;
struct gpu_recording;
struct gpu_executable;

enum {
    CUDA_ABI_OUT_OF_MEMORY = 2,
    CUDA_ABI_NOT_READY = 600,
    CUDA_ABI_MULTIPROCESSORS = 16,
    CUDA_ABI_CAPABILITY_MAJOR = 75,
    CUDA_ABI_CAPABILITY_MINOR = 76,
    CUDA_ABI_SHARED_BYTES_OPT_IN = 97,
    CUDA_ABI_L2_BYTES = 38,
    CUDA_ABI_FUNCTION_STATIC_SHARED = 1,
    CUDA_ABI_FUNCTION_DYNAMIC_SHARED = 8,
    CUDA_ABI_STREAM_NON_BLOCKING = 1,
    CUDA_ABI_CAPTURE_RELAXED = 2,
    CUDA_ABI_HOST_DEVICE_MAP = 2,
    CUDA_ABI_LAUNCH_CLUSTER = 4,
    CUDA_ABI_LAUNCH_OVERLAP = 6,
    CUDA_ABI_MAP_UINT8 = 0,
    CUDA_ABI_MAP_UINT16 = 1,
    CUDA_ABI_MAP_UINT32 = 2,
    CUDA_ABI_MAP_SWIZZLE_NONE = 0,
    CUDA_ABI_MAP_SWIZZLE_32 = 1,
    CUDA_ABI_MAP_SWIZZLE_64 = 2,
    CUDA_ABI_MAP_SWIZZLE_128 = 3,
    CUDA_ABI_MAP_PROMOTE_256 = 3,
};

struct cuda_launch_attribute {
    int id;
    _Alignas(8) unsigned value[16];
};

struct cuda_launch_config {
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    void *stream;
    struct cuda_launch_attribute *attributes;
    unsigned attribute_count;
};

/* X(symbol, parameters); each returns an int. Handles are plain pointers. */
#define CUDA_ABI_FUNCTIONS(X)                                                                                \
    X(cuInit, (unsigned))                                                                                    \
    X(cuDriverGetVersion, (int *))                                                                           \
    X(cuGetErrorString, (int, const char **))                                                                \
    X(cuDeviceGetCount, (int *))                                                                             \
    X(cuDeviceGet, (int *, int))                                                                             \
    X(cuDeviceGetName, (char *, int, int))                                                                   \
    X(cuDeviceGetAttribute, (int *, int, int))                                                               \
    X(cuDeviceTotalMem_v2, (size_t *, int))                                                                  \
    X(cuDevicePrimaryCtxRetain, (void **, int))                                                              \
    X(cuDevicePrimaryCtxRelease_v2, (int))                                                                   \
    X(cuCtxSetCurrent, (void *))                                                                             \
    X(cuCtxGetStreamPriorityRange, (int *, int *))                                                           \
    X(cuMemAlloc_v2, (uint64_t *, size_t))                                                                   \
    X(cuMemFree_v2, (uint64_t))                                                                              \
    X(cuMemHostAlloc, (void **, size_t, unsigned))                                                           \
    X(cuMemFreeHost, (void *))                                                                               \
    X(cuStreamCreateWithPriority, (struct gpu_stream **, unsigned, int))                                     \
    X(cuStreamDestroy_v2, (struct gpu_stream *))                                                             \
    X(cuStreamQuery, (struct gpu_stream *))                                                                  \
    X(cuStreamSynchronize, (struct gpu_stream *))                                                            \
    X(cuMemsetD8Async, (uint64_t, unsigned char, size_t, struct gpu_stream *))                               \
    X(cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, struct gpu_stream *))                           \
    X(cuMemcpyDtoHAsync_v2, (void *, uint64_t, size_t, struct gpu_stream *))                                 \
    X(cuStreamWriteValue32_v2, (struct gpu_stream *, uint64_t, uint32_t, unsigned))                          \
    X(cuStreamBeginCapture_v2, (struct gpu_stream *, int))                                                   \
    X(cuStreamEndCapture, (struct gpu_stream *, struct gpu_recording **))                                    \
    X(cuGraphInstantiateWithFlags, (struct gpu_executable **, struct gpu_recording *, unsigned long long))   \
    X(cuGraphDestroy, (struct gpu_recording *))                                                              \
    X(cuGraphLaunch, (struct gpu_executable *, struct gpu_stream *))                                         \
    X(cuGraphExecDestroy, (struct gpu_executable *))                                                         \
    X(cuModuleLoad, (struct gpu_module **, const char *))                                                    \
    X(cuModuleUnload, (struct gpu_module *))                                                                 \
    X(cuModuleGetFunction, (struct gpu_function **, struct gpu_module *, const char *))                      \
    X(cuFuncGetAttribute, (int *, int, struct gpu_function *))                                               \
    X(cuFuncSetAttribute, (struct gpu_function *, int, int))                                                 \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, struct gpu_function *, int, size_t))              \
    X(cuOccupancyMaxActiveClusters, (int *, struct gpu_function *, const struct cuda_launch_config *))       \
    X(cuLaunchKernelEx, (const struct cuda_launch_config *, struct gpu_function *, void **, void **))        \
    X(cuTensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *,            \
                               const uint32_t *, const uint32_t *, int, int, int, int))

#endif
