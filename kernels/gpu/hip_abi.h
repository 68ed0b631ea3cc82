/* The part of HIP's ABI that kiln uses, so that it builds without ROCm. It is the same in HIP 5, 6 and 7.
 * tests/hip/hip_abi_test.c checks all of it against HIP's headers. */
#ifndef KILN_GPU_HIP_ABI_H
#define KILN_GPU_HIP_ABI_H

#include <stddef.h>
#include <stdint.h>

struct gpu_stream;
struct gpu_module;
struct gpu_function;
struct gpu_recording;
struct gpu_executable;

enum {
    HIP_ABI_INVALID_VALUE = 1,
    HIP_ABI_OUT_OF_MEMORY = 2,
    HIP_ABI_NO_DEVICE = 100,
    HIP_ABI_NOT_READY = 600,
    HIP_ABI_NOT_SUPPORTED = 801,
    HIP_ABI_INTEGRATED = 16,
    HIP_ABI_MULTIPROCESSORS = 63,
    HIP_ABI_BLOCK_SHARED_BYTES = 74,
    HIP_ABI_WAVE_SIZE = 87,
    HIP_ABI_FUNCTION_STATIC_SHARED = 1,
    HIP_ABI_FUNCTION_REGISTERS = 4,
    HIP_ABI_STREAM_NON_BLOCKING = 1,
    HIP_ABI_CAPTURE_RELAXED = 2,
    HIP_ABI_COPY_TO_DEVICE = 1,
    HIP_ABI_COPY_TO_HOST = 2,
    HIP_ABI_HOST_MAPPED = 2,
    HIP_ABI_HOST_COHERENT = 0x40000000,
    HIP_ABI_REGISTER_MAPPED = 2,
    /* A version is a sum of these multiples, and the patch number. */
    HIP_ABI_VERSION_MAJOR = 10000000,
    HIP_ABI_VERSION_MINOR = 100000,
};

/* What the symbol hipGetDeviceProperties fills. Headers since HIP 6 call this layout R0000. */
struct hip_properties {
    _Alignas(8) char name[256];
    char before_target[140];
    char target[256]; /* "gfx90a:sramecc+:xnack-" */
    char after_target[140];
};

/* The one function that returns no code. */
typedef const char *hip_error_string(int code);

/* X(symbol, parameters); each returns an int. */
#define HIP_ABI_FUNCTIONS(X)                                                                                 \
    X(hipRuntimeGetVersion, (int *))                                                                         \
    X(hipGetDeviceCount, (int *))                                                                            \
    X(hipSetDevice, (int))                                                                                   \
    X(hipGetDeviceProperties, (struct hip_properties *, int))                                                \
    X(hipDeviceGetAttribute, (int *, int, int))                                                              \
    X(hipDeviceTotalMem, (size_t *, int))                                                                    \
    X(hipDeviceGetStreamPriorityRange, (int *, int *))                                                       \
    X(hipMalloc, (void **, size_t))                                                                          \
    X(hipFree, (void *))                                                                                     \
    X(hipHostMalloc, (void **, size_t, unsigned))                                                            \
    X(hipHostFree, (void *))                                                                                 \
    X(hipHostRegister, (void *, size_t, unsigned))                                                           \
    X(hipHostUnregister, (void *))                                                                           \
    X(hipHostGetDevicePointer, (void **, void *, unsigned))                                                  \
    X(hipStreamCreateWithPriority, (struct gpu_stream **, unsigned, int))                                    \
    X(hipStreamDestroy, (struct gpu_stream *))                                                               \
    X(hipStreamQuery, (struct gpu_stream *))                                                                 \
    X(hipStreamSynchronize, (struct gpu_stream *))                                                           \
    X(hipStreamWriteValue32, (struct gpu_stream *, void *, uint32_t, unsigned))                              \
    X(hipMemsetAsync, (void *, int, size_t, struct gpu_stream *))                                            \
    X(hipMemcpyAsync, (void *, const void *, size_t, int, struct gpu_stream *))                              \
    X(hipStreamBeginCapture, (struct gpu_stream *, int))                                                     \
    X(hipStreamEndCapture, (struct gpu_stream *, struct gpu_recording **))                                   \
    X(hipGraphInstantiateWithFlags, (struct gpu_executable **, struct gpu_recording *, unsigned long long))  \
    X(hipGraphDestroy, (struct gpu_recording *))                                                             \
    X(hipGraphLaunch, (struct gpu_executable *, struct gpu_stream *))                                        \
    X(hipGraphExecDestroy, (struct gpu_executable *))                                                        \
    X(hipModuleLoad, (struct gpu_module **, const char *))                                                   \
    X(hipModuleUnload, (struct gpu_module *))                                                                \
    X(hipModuleGetFunction, (struct gpu_function **, struct gpu_module *, const char *))                     \
    X(hipFuncGetAttribute, (int *, int, struct gpu_function *))                                              \
    X(hipModuleLaunchKernel, (struct gpu_function *, unsigned, unsigned, unsigned, unsigned, unsigned,       \
                              unsigned, unsigned, struct gpu_stream *, void **, void **))

#endif
