/* Holds kernels/gpu/hip_abi.h against HIP's headers, of version 5, 6 or 7. It passes if it compiles. */
#include <stdio.h>
#include <stdlib.h>

#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#if HIP_VERSION_MAJOR >= 6
/* These headers give the name to a newer symbol, and declare the old one nowhere. */
#include <hip/hip_deprecated.h>
#undef hipGetDeviceProperties
#undef hipDeviceProp_t
#define hipDeviceProp_t hipDeviceProp_tR0000
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device);
#endif

#include "kernels/gpu/hip_abi.h"
#include "tests/gpu/abi_check.h"
#include "tests/hip/stand_in/codes.h"

SAME(0, hipSuccess);
SAME(HIP_ABI_INVALID_VALUE, hipErrorInvalidValue);
SAME(HIP_ABI_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME(HIP_ABI_NO_DEVICE, hipErrorNoDevice);
SAME(HIP_ABI_NOT_READY, hipErrorNotReady);
SAME(HIP_ABI_NOT_SUPPORTED, hipErrorNotSupported);
SAME(HIP_ABI_INTEGRATED, hipDeviceAttributeIntegrated);
SAME(HIP_ABI_MULTIPROCESSORS, hipDeviceAttributeMultiprocessorCount);
SAME(HIP_ABI_BLOCK_SHARED_BYTES, hipDeviceAttributeMaxSharedMemoryPerBlock);
SAME(HIP_ABI_WAVE_SIZE, hipDeviceAttributeWarpSize);
SAME(HIP_ABI_FUNCTION_STATIC_SHARED, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME(HIP_ABI_FUNCTION_REGISTERS, HIP_FUNC_ATTRIBUTE_NUM_REGS);
SAME(HIP_ABI_STREAM_NON_BLOCKING, hipStreamNonBlocking);
SAME(HIP_ABI_CAPTURE_RELAXED, hipStreamCaptureModeRelaxed);
SAME(HIP_ABI_COPY_TO_DEVICE, hipMemcpyHostToDevice);
SAME(HIP_ABI_COPY_TO_HOST, hipMemcpyDeviceToHost);
SAME(HIP_ABI_HOST_MAPPED, hipHostMallocMapped);
SAME(HIP_ABI_HOST_COHERENT, hipHostMallocCoherent);
SAME(HIP_ABI_REGISTER_MAPPED, hipHostRegisterMapped);
SAME(HIP_ABI_VERSION_MAJOR *HIP_VERSION_MAJOR + HIP_ABI_VERSION_MINOR * HIP_VERSION_MINOR + HIP_VERSION_PATCH,
     HIP_VERSION);

SAME(STAND_IN_INVALID_CONFIGURATION, hipErrorInvalidConfiguration);
SAME(STAND_IN_INVALID_DEVICE, hipErrorInvalidDevice);
SAME(STAND_IN_INVALID_IMAGE, hipErrorInvalidImage);
SAME(STAND_IN_NO_BINARY_FOR_GPU, hipErrorNoBinaryForGpu);
SAME(STAND_IN_FILE_NOT_FOUND, hipErrorFileNotFound);
SAME(STAND_IN_NOT_FOUND, hipErrorNotFound);
SAME(STAND_IN_NOT_REGISTERED, hipErrorHostMemoryNotRegistered);
SAME(STAND_IN_LAUNCH_FAILURE, hipErrorLaunchFailure);

SAME_LAYOUT(struct hip_properties, hipDeviceProp_t);
SAME_FIELD(struct hip_properties, name, hipDeviceProp_t, name);
SAME_FIELD(struct hip_properties, target, hipDeviceProp_t, gcnArchName);

#define gpu_stream ihipStream_t
#define gpu_recording ihipGraph
#define gpu_executable hipGraphExec
#define gpu_module ihipModule_t
#define gpu_function ihipModuleSymbol_t
#define hip_properties hipDeviceProp_t
HIP_ABI_FUNCTIONS(SAME_FUNCTION)
SAME(sizeof((hip_error_string *)hipGetErrorString), sizeof(void *));

int main(void) {
    printf("hip_abi.h agrees with the headers of HIP %d.%d\n", HIP_VERSION_MAJOR, HIP_VERSION_MINOR);
    return EXIT_SUCCESS;
}
