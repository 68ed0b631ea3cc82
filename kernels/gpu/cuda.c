/* The driver table for NVIDIA: libcuda 12.0 or later. */
#include <dlfcn.h>
#include <stdio.h>

#include "kernels/gpu/cuda_abi.h"
#include "kernels/gpu/driver.h"
#include "kernels/gpu/symbols.h"

enum {
    OLDEST_MAJOR = 8,
    HOPPER_MAJOR = 9
};

static struct {
    CUDA_ABI_FUNCTIONS(SYMBOL_POINTER)
    int device;
    void *context;
    int major, multiprocessors, shared_bytes_limit;
} cuda;

static const char *describe(int code) {
    const char *text = NULL;
    cuda.cuGetErrorString(code, &text);
    return text ? text : "unknown CUDA error";
}

static bool load_library(struct error *error) {
    /* Never closed: the driver leaves threads behind. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(error, KILN_NO_DEVICE, "no NVIDIA driver (%s)", dlerror());
    static const struct symbol SYMBOLS[] = {
#define LIST(symbol, parameters) {#symbol, &cuda.symbol},
        CUDA_ABI_FUNCTIONS(LIST)
#undef LIST
    };
    const char *missing = symbols_bind(library, SYMBOLS, sizeof SYMBOLS / sizeof *SYMBOLS);
    return !missing ||
           fail(error, KILN_NO_DEVICE, "the NVIDIA driver lacks %s: kiln needs CUDA 12.0 or later", missing);
}

static int attribute(int which) {
    int value = 0;
    cuda.cuDeviceGetAttribute(&value, which, cuda.device);
    return value;
}

static bool open_device(int index, struct device_info *info, struct gpu_facts *facts, struct error *error) {
    if (!load_library(error))
        return false;
    facts->stage = GPU_STARTING;
    int count = 0, code = cuda.cuInit(0);
    if (code || (code = cuda.cuDeviceGetCount(&count)))
        return fail(error, KILN_NO_DEVICE, "the NVIDIA driver did not start: %s", describe(code));
    facts->stage = GPU_CHOOSING;
    facts->device_count = count;
    if (index >= count || cuda.cuDeviceGet(&cuda.device, index))
        return fail(error, KILN_NO_DEVICE, "no such device: the NVIDIA driver has %d", count);

    facts->stage = GPU_MATCHING;
    int version = 0;
    cuda.cuDriverGetVersion(&version);
    snprintf(info->runtime, sizeof info->runtime, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    cuda.cuDeviceGetName(info->name, sizeof info->name, cuda.device);
    cuda.major = attribute(CUDA_ABI_CAPABILITY_MAJOR);
    cuda.multiprocessors = attribute(CUDA_ABI_MULTIPROCESSORS);
    cuda.shared_bytes_limit = attribute(CUDA_ABI_SHARED_BYTES_OPT_IN);
    snprintf(info->arch, sizeof info->arch, "sm_%d%d", cuda.major, attribute(CUDA_ABI_CAPABILITY_MINOR));
    if (cuda.major < OLDEST_MAJOR)
        return fail(error, KILN_NO_DEVICE, "%s is %s: kiln needs sm_80 or later", info->name, info->arch);

    facts->stage = GPU_OPENING;
    size_t memory_size = 0;
    code = cuda.cuDeviceTotalMem_v2(&memory_size, cuda.device);
    if (code || (code = cuda.cuDevicePrimaryCtxRetain(&cuda.context, cuda.device)))
        return fail(error, KILN_NO_DEVICE, "cannot open %s: %s", info->name, describe(code));
    info->memory_size = memory_size;
    info->cache_size = (uint64_t)attribute(CUDA_ABI_L2_BYTES);
    info->units = cuda.multiprocessors;
    snprintf(info->tables[0], sizeof info->tables[0], "%s", info->arch);
    snprintf(info->tables[1], sizeof info->tables[1], "portable");
    /* A cubin runs on every later minor version of its major one. */
    snprintf(facts->object_suffix, sizeof facts->object_suffix, "sm_%d0.cubin", cuda.major);
    facts->has_wgmma = cuda.major == HOPPER_MAJOR;
    return true;
}

static void close_device(void) {
    cuda.cuDevicePrimaryCtxRelease_v2(cuda.device);
}

static int bind_thread(void) {
    return cuda.cuCtxSetCurrent(cuda.context);
}

static int allocate(uint64_t *address, size_t size) {
    return cuda.cuMemAlloc_v2(address, size);
}

static int free_memory(uint64_t address) {
    return cuda.cuMemFree_v2(address);
}

static int allocate_pinned(void **pinned, size_t size) {
    return cuda.cuMemHostAlloc(pinned, size, CUDA_ABI_HOST_DEVICE_MAP);
}

static int free_pinned(void *pinned) {
    return cuda.cuMemFreeHost(pinned);
}

static int create_stream(struct gpu_stream **stream, bool urgent) {
    int least = 0, greatest = 0, code = cuda.cuCtxGetStreamPriorityRange(&least, &greatest);
    return code ? code
                : cuda.cuStreamCreateWithPriority(stream, CUDA_ABI_STREAM_NON_BLOCKING,
                                                  urgent ? greatest : least);
}

static int destroy_stream(struct gpu_stream *stream) {
    return cuda.cuStreamDestroy_v2(stream);
}

static int query_stream(struct gpu_stream *stream) {
    return cuda.cuStreamQuery(stream);
}

static int synchronize(struct gpu_stream *stream) {
    return cuda.cuStreamSynchronize(stream);
}

static int fill(uint64_t address, unsigned char byte, size_t size, struct gpu_stream *stream) {
    return cuda.cuMemsetD8Async(address, byte, size, stream);
}

static int copy_to_device(uint64_t address, const void *data, size_t size, struct gpu_stream *stream) {
    return cuda.cuMemcpyHtoDAsync_v2(address, data, size, stream);
}

static int copy_to_host(void *data, uint64_t address, size_t size, struct gpu_stream *stream) {
    return cuda.cuMemcpyDtoHAsync_v2(data, address, size, stream);
}

static int write_word(struct gpu_stream *stream, uint64_t address, uint32_t value) {
    return cuda.cuStreamWriteValue32_v2(stream, address, value, 0);
}

static int load_module(struct gpu_module **module, const char *path) {
    return cuda.cuModuleLoad(module, path);
}

static int unload_module(struct gpu_module *module) {
    return cuda.cuModuleUnload(module);
}

static int find_function(struct gpu_function **function, struct gpu_module *module, const char *name) {
    int static_bytes = 0, code = cuda.cuModuleGetFunction(function, module, name);
    if (code || (code = cuda.cuFuncGetAttribute(&static_bytes, CUDA_ABI_FUNCTION_STATIC_SHARED, *function)))
        return code;
    return cuda.cuFuncSetAttribute(*function, CUDA_ABI_FUNCTION_DYNAMIC_SHARED,
                                   cuda.shared_bytes_limit - static_bytes);
}

/* `attributes` needs room for two. */
static struct cuda_launch_config configure(const struct gpu_geometry *geometry,
                                           struct cuda_launch_attribute *attributes) {
    struct cuda_launch_config config = {.grid = {geometry->blocks, 1, 1},
                                        .block = {geometry->threads, 1, 1},
                                        .shared_bytes = geometry->shared_bytes,
                                        .attributes = attributes};
    if (geometry->cluster > 1)
        attributes[config.attribute_count++] =
            (struct cuda_launch_attribute){CUDA_ABI_LAUNCH_CLUSTER, {geometry->cluster, 1, 1}};
    return config;
}

static int count_resident(int *clusters, const struct gpu_geometry *geometry) {
    if (geometry->cluster == 1) {
        int code = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            clusters, geometry->function, (int)geometry->threads, geometry->shared_bytes);
        *clusters *= cuda.multiprocessors;
        return code;
    }
    struct cuda_launch_attribute attributes[2];
    struct cuda_launch_config config = configure(geometry, attributes);
    config.grid[0] = geometry->cluster * (unsigned)cuda.multiprocessors;
    return cuda.cuOccupancyMaxActiveClusters(clusters, geometry->function, &config);
}

static int launch(const struct gpu_geometry *geometry, void **arguments, bool early,
                  struct gpu_stream *stream) {
    struct cuda_launch_attribute attributes[2];
    struct cuda_launch_config config = configure(geometry, attributes);
    config.stream = stream;
    if (early && cuda.major >= HOPPER_MAJOR)
        attributes[config.attribute_count++] = (struct cuda_launch_attribute){CUDA_ABI_LAUNCH_OVERLAP, {1}};
    return cuda.cuLaunchKernelEx(&config, geometry->function, arguments, NULL);
}

static int encode_tensor_map(struct tensor_map *map, const struct tensor_map_spec *spec) {
    static const int TYPES[] = {
        [1] = CUDA_ABI_MAP_UINT8, [2] = CUDA_ABI_MAP_UINT16, [4] = CUDA_ABI_MAP_UINT32};
    static const int SWIZZLES[] = {[SWIZZLE_128_BYTES] = CUDA_ABI_MAP_SWIZZLE_128,
                                   [SWIZZLE_64_BYTES] = CUDA_ABI_MAP_SWIZZLE_64,
                                   [SWIZZLE_32_BYTES] = CUDA_ABI_MAP_SWIZZLE_32,
                                   [SWIZZLE_NONE] = CUDA_ABI_MAP_SWIZZLE_NONE};
    const uint32_t element_bytes = spec->element_bytes ? spec->element_bytes : 2;
    const uint32_t box[TENSOR_MAP_RANK] = {spec->box_cols ? spec->box_cols : 128 / element_bytes,
                                           spec->box_rows, spec->box_layers ? spec->box_layers : 1,
                                           spec->box_stacks ? spec->box_stacks : 1};
    const uint32_t steps[TENSOR_MAP_RANK] = {1, 1, 1, 1};
    const int no_interleave = 0, fill_with_zeros = 0;
    return cuda.cuTensorMapEncodeTiled(map, TYPES[element_bytes], TENSOR_MAP_RANK, (void *)spec->address,
                                       spec->sizes, spec->byte_strides, box, steps, no_interleave,
                                       SWIZZLES[spec->swizzle], CUDA_ABI_MAP_PROMOTE_256, fill_with_zeros);
}

/* In any stricter mode, other threads could not allocate meanwhile. */
static int begin_recording(struct gpu_stream *stream) {
    return cuda.cuStreamBeginCapture_v2(stream, CUDA_ABI_CAPTURE_RELAXED);
}

static int end_recording(struct gpu_stream *stream, struct gpu_executable **executable) {
    struct gpu_recording *graph = NULL;
    int code = cuda.cuStreamEndCapture(stream, &graph);
    if (code)
        return code;
    code = cuda.cuGraphInstantiateWithFlags(executable, graph, 0);
    cuda.cuGraphDestroy(graph);
    return code;
}

static int launch_executable(struct gpu_executable *executable, struct gpu_stream *stream) {
    return cuda.cuGraphLaunch(executable, stream);
}

static int destroy_executable(struct gpu_executable *executable) {
    return cuda.cuGraphExecDestroy(executable);
}

const struct gpu_driver CUDA_DRIVER = {
    .open = open_device,
    .close = close_device,
    .bind_thread = bind_thread,
    .describe = describe,
    .out_of_memory = CUDA_ABI_OUT_OF_MEMORY,
    .not_ready = CUDA_ABI_NOT_READY,
    .allocate = allocate,
    .free = free_memory,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .query_stream = query_stream,
    .synchronize = synchronize,
    .fill = fill,
    .copy_to_device = copy_to_device,
    .copy_to_host = copy_to_host,
    .write_word = write_word,
    .load_module = load_module,
    .unload_module = unload_module,
    .find_function = find_function,
    .count_resident = count_resident,
    .launch = launch,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .launch_executable = launch_executable,
    .destroy_executable = destroy_executable,
    .encode_tensor_map = encode_tensor_map,
};
