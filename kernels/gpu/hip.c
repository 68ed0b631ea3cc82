/* The driver table for AMD: the HIP runtime, 6 or 7. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/driver.h"
#include "kernels/gpu/hip_abi.h"
#include "kernels/gpu/symbols.h"

enum {
    OLDEST_MAJOR = 6
};

/* Newest first. HIP 5 cannot load our code objects, and is opened only to say so. ROCm's installer may leave
 * its folder off the library path. */
static const char *const LIBRARIES[] = {
    "libamdhip64.so.7",
    "libamdhip64.so.6",
    "/opt/rocm/lib/libamdhip64.so.7",
    "/opt/rocm/lib/libamdhip64.so.6",
    "libamdhip64.so.5",
    "/opt/rocm/lib/libamdhip64.so.5",
};

static struct {
    HIP_ABI_FUNCTIONS(SYMBOL_POINTER)
    hip_error_string *hipGetErrorString;
    int device, multiprocessors;
    const struct amd_arch *arch;
} hip;

static const char *describe(int code) {
    const char *text = hip.hipGetErrorString(code);
    return text ? text : "unknown HIP error";
}

/* Never closed: the runtime leaves threads behind. */
static bool open_library(void **library, struct error *error) {
    error_set(error, KILN_NO_DEVICE, "no HIP runtime (neither %s nor %s was found)", LIBRARIES[0],
              LIBRARIES[1]);
    for (size_t i = 0; i < sizeof LIBRARIES / sizeof *LIBRARIES; i++) {
        *library = dlopen(LIBRARIES[i], RTLD_NOW | RTLD_LOCAL);
        if (*library)
            return true;
        /* The message begins with the file at fault, which may be one that the runtime needs. */
        const char *cause = dlerror();
        if (strncmp(cause, LIBRARIES[i], strlen(LIBRARIES[i])) != 0 || !strstr(cause, strerror(ENOENT)))
            error_set(error, KILN_NO_DEVICE, "the HIP runtime %s does not load: %s", LIBRARIES[i], cause);
    }
    return false;
}

static bool load_library(struct device_info *info, struct error *error) {
    static const struct symbol SYMBOLS[] = {
#define LIST(symbol, parameters) {#symbol, &hip.symbol},
        HIP_ABI_FUNCTIONS(LIST) LIST(hipGetErrorString, )
#undef LIST
    };
    void *library;
    if (!open_library(&library, error))
        return false;
    const char *missing = symbols_bind(library, SYMBOLS, sizeof SYMBOLS / sizeof *SYMBOLS);
    int version = 0;
    if (!hip.hipRuntimeGetVersion || hip.hipRuntimeGetVersion(&version))
        return fail(error, KILN_NO_DEVICE, "the HIP runtime does not tell its version");
    snprintf(info->runtime, sizeof info->runtime, "HIP %d.%d.%d", version / HIP_ABI_VERSION_MAJOR,
             version % HIP_ABI_VERSION_MAJOR / HIP_ABI_VERSION_MINOR, version % HIP_ABI_VERSION_MINOR);
    if (version / HIP_ABI_VERSION_MAJOR < OLDEST_MAJOR)
        return fail(error, KILN_NO_DEVICE, "%s is too old: kiln needs HIP 6 or 7", info->runtime);
    return !missing || fail(error, KILN_NO_DEVICE, "%s lacks %s", info->runtime, missing);
}

static int bind_thread(void) {
    return hip.hipSetDevice(hip.device);
}

static bool choose_device(int index, const struct device_info *info, struct gpu_facts *facts,
                          struct error *error) {
    facts->stage = GPU_STARTING;
    int count = 0, code = hip.hipGetDeviceCount(&count);
    if (code == HIP_ABI_NO_DEVICE)
        return fail(error, KILN_NO_DEVICE,
                    "%s finds no AMD GPU; if there is one, this user needs access to /dev/kfd and /dev/dri",
                    info->runtime);
    if (code)
        return fail(error, KILN_NO_DEVICE, "%s did not start: %s", info->runtime, describe(code));
    facts->stage = GPU_CHOOSING;
    facts->device_count = count;
    hip.device = index;
    return index < count || fail(error, KILN_NO_DEVICE, "no such device: %s finds %d", info->runtime, count);
}

static int attribute(int which) {
    int value = 0;
    hip.hipDeviceGetAttribute(&value, which, hip.device);
    return value;
}

static bool read_facts(const char *target, struct device_info *info, struct gpu_facts *facts,
                       struct error *error) {
    if (!amd_arch_find(target, &hip.arch, error))
        return false;
    const struct amd_isa *isa = hip.arch->isa;
    int wave_size = attribute(HIP_ABI_WAVE_SIZE), lds = attribute(HIP_ABI_BLOCK_SHARED_BYTES);
    hip.multiprocessors = attribute(HIP_ABI_MULTIPROCESSORS);
    if (wave_size != isa->wave_size)
        return fail(error, KILN_NO_DEVICE, "its waves have %d lanes, but the kernels for %s need %d",
                    wave_size, hip.arch->name, isa->wave_size);
    amd_arch_name_tables(hip.arch, info);
    info->units = hip.multiprocessors * isa->unit_compute_units;
    info->maps_host_memory = attribute(HIP_ABI_INTEGRATED);
    snprintf(info->traits, sizeof info->traits, "%.64s, %s, wave %d, %d KiB of LDS a block, %d VGPRs a lane",
             target, info->maps_host_memory ? "integrated" : "discrete", wave_size, lds / 1024,
             hip.arch->vgprs);
    snprintf(facts->object_suffix, sizeof facts->object_suffix, "%s.hsaco", hip.arch->name);
    facts->amd = hip.arch;
    return true;
}

static bool open_device(int index, struct device_info *info, struct gpu_facts *facts, struct error *error) {
    if (!load_library(info, error) || !choose_device(index, info, facts, error))
        return false;
    facts->stage = GPU_OPENING;
    struct hip_properties properties = {0};
    size_t memory_size = 0;
    int code = bind_thread();
    if (code || (code = hip.hipGetDeviceProperties(&properties, index)) ||
        (code = hip.hipDeviceTotalMem(&memory_size, index)))
        return fail(error, KILN_NO_DEVICE, "%s cannot open it: %s", info->runtime, describe(code));
    info->memory_size = memory_size;
    snprintf(info->name, sizeof info->name, "%.127s", properties.name[0] ? properties.name : "AMD GPU");
    facts->stage = GPU_MATCHING;
    if (read_facts(properties.target, info, facts, error))
        return true;
    error->status = KILN_NO_DEVICE;
    error_prefix(error, "%s", info->name);
    return false;
}

/* The runtime has no context to give back. */
static void close_device(void) {
}

static int allocate(uint64_t *address, size_t size) {
    void *memory = NULL;
    int code = hip.hipMalloc(&memory, size);
    *address = (uintptr_t)memory;
    return code;
}

static int free_memory(uint64_t address) {
    return hip.hipFree((void *)address);
}

/* Coherent, since the host and running kernels signal each other through it. */
static int allocate_pinned(void **pinned, size_t size) {
    void *memory = NULL, *on_device = NULL;
    int code = hip.hipHostMalloc(&memory, size, HIP_ABI_HOST_MAPPED | HIP_ABI_HOST_COHERENT);
    if (code)
        return code;
    if (hip.hipHostGetDevicePointer(&on_device, memory, 0) || on_device != memory) {
        hip.hipHostFree(memory);
        return HIP_ABI_NOT_SUPPORTED;
    }
    *pinned = memory;
    return 0;
}

static int free_pinned(void *pinned) {
    return hip.hipHostFree(pinned);
}

static int map_host(uint64_t *address, void *host, size_t size) {
    void *on_device = NULL;
    int code = hip.hipHostRegister(host, size, HIP_ABI_REGISTER_MAPPED);
    if (!code && (code = hip.hipHostGetDevicePointer(&on_device, host, 0)))
        hip.hipHostUnregister(host);
    *address = (uintptr_t)on_device;
    return code;
}

static int unmap_host(void *host) {
    return hip.hipHostUnregister(host);
}

static int create_stream(struct gpu_stream **stream, bool urgent) {
    int least = 0, greatest = 0, code = hip.hipDeviceGetStreamPriorityRange(&least, &greatest);
    /* 0 is normal: the least would put our kernels behind those of every other process. */
    return code ? code
                : hip.hipStreamCreateWithPriority(stream, HIP_ABI_STREAM_NON_BLOCKING, urgent ? greatest : 0);
}

static int destroy_stream(struct gpu_stream *stream) {
    return hip.hipStreamDestroy(stream);
}

static int query_stream(struct gpu_stream *stream) {
    return hip.hipStreamQuery(stream);
}

static int synchronize(struct gpu_stream *stream) {
    return hip.hipStreamSynchronize(stream);
}

static int fill(uint64_t address, unsigned char byte, size_t size, struct gpu_stream *stream) {
    return hip.hipMemsetAsync((void *)address, byte, size, stream);
}

static int copy_to_device(uint64_t address, const void *data, size_t size, struct gpu_stream *stream) {
    return hip.hipMemcpyAsync((void *)address, data, size, HIP_ABI_COPY_TO_DEVICE, stream);
}

static int copy_to_host(void *data, uint64_t address, size_t size, struct gpu_stream *stream) {
    return hip.hipMemcpyAsync(data, (void *)address, size, HIP_ABI_COPY_TO_HOST, stream);
}

/* The runtime puts a system-wide release before the write. */
static int write_word(struct gpu_stream *stream, uint64_t address, uint32_t value) {
    return hip.hipStreamWriteValue32(stream, (void *)address, value, 0);
}

static int load_module(struct gpu_module **module, const char *path) {
    return hip.hipModuleLoad(module, path);
}

static int unload_module(struct gpu_module *module) {
    return hip.hipModuleUnload(module);
}

static int find_function(struct gpu_function **function, struct gpu_module *module, const char *name) {
    return hip.hipModuleGetFunction(function, module, name);
}

/* HIP's own calculator gives a pair of RDNA compute units the LDS of one. */
static int count_resident(int *clusters, const struct gpu_geometry *geometry) {
    int vgprs = 0, lds = 0,
        code = hip.hipFuncGetAttribute(&vgprs, HIP_ABI_FUNCTION_REGISTERS, geometry->function);
    if (code || (code = hip.hipFuncGetAttribute(&lds, HIP_ABI_FUNCTION_STATIC_SHARED, geometry->function)))
        return code;
    *clusters = hip.multiprocessors * amd_resident_blocks(hip.arch, geometry->threads, (uint64_t)vgprs,
                                                          (uint64_t)lds + geometry->shared_bytes);
    return geometry->cluster == 1 ? 0 : HIP_ABI_NOT_SUPPORTED;
}

static int launch(const struct gpu_geometry *geometry, void **arguments, bool early,
                  struct gpu_stream *stream) {
    (void)early;
    return hip.hipModuleLaunchKernel(geometry->function, geometry->blocks, 1, 1, geometry->threads, 1, 1,
                                     geometry->shared_bytes, stream, arguments, NULL);
}

/* In any stricter mode, other threads could not allocate meanwhile. */
static int begin_recording(struct gpu_stream *stream) {
    return hip.hipStreamBeginCapture(stream, HIP_ABI_CAPTURE_RELAXED);
}

static int end_recording(struct gpu_stream *stream, struct gpu_executable **executable) {
    struct gpu_recording *graph = NULL;
    int code = hip.hipStreamEndCapture(stream, &graph);
    if (code)
        return code;
    code = hip.hipGraphInstantiateWithFlags(executable, graph, 0);
    hip.hipGraphDestroy(graph);
    return code;
}

static int launch_executable(struct gpu_executable *executable, struct gpu_stream *stream) {
    return hip.hipGraphLaunch(executable, stream);
}

static int destroy_executable(struct gpu_executable *executable) {
    return hip.hipGraphExecDestroy(executable);
}

const struct gpu_driver HIP_DRIVER = {
    .open = open_device,
    .close = close_device,
    .bind_thread = bind_thread,
    .describe = describe,
    .out_of_memory = HIP_ABI_OUT_OF_MEMORY,
    .not_ready = HIP_ABI_NOT_READY,
    .writes_words_by_kernel = true,
    .allocate = allocate,
    .free = free_memory,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .map_host = map_host,
    .unmap_host = unmap_host,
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
};
