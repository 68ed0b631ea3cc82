/* The stand-in's code objects and launches. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/hip/stand_in/stand_in.h"
#include "tests/sim/sim.h"

enum {
    MOST_THREADS = 1024,
    SIMULATED_ARGUMENTS = 2
};

struct gpu_function {
    const struct amd_kernel *kernel;
    struct gpu_module *module;
    atomic_int launches;
};

struct gpu_module {
    char path[PATH_MAX];
    struct amd_kernels kernels;
    struct gpu_function functions[];
};

/* The simulators are in a folder beside this library's. */
static void *simulator_symbol(const struct amd_arch *arch, const char *name) {
    static const char HERE = 0;
    Dl_info self;
    char path[PATH_MAX];
    dladdr(&HERE, &self);
    snprintf(path, sizeof path, "%.*s/../sim/" SIM_LIBRARY_FORMAT,
             (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname, sim_model_of(arch->name));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL), *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        fault("%s", dlerror());
    return symbol;
}

static int read_module(const char *path, struct amd_kernels *kernels) {
    struct error error;
    if (access(path, R_OK) != 0)
        return STAND_IN_FILE_NOT_FOUND;
    if (!amd_read_object(path, kernels, &error))
        return STAND_IN_INVALID_IMAGE;
    return kernels->count && kernels->list->arch != device_arch() ? STAND_IN_NO_BINARY_FOR_GPU : 0;
}

int hipModuleLoad(struct gpu_module **module, const char *path) {
    struct amd_kernels kernels = {0};
    int code = read_module(path, &kernels);
    if (code) {
        free(kernels.list);
        return code;
    }
    struct gpu_module *made = must_allocate(sizeof *made + kernels.count * sizeof *made->functions);
    snprintf(made->path, sizeof made->path, "%s", path);
    made->kernels = kernels;
    for (size_t i = 0; i < kernels.count; i++)
        made->functions[i] = (struct gpu_function){.kernel = &kernels.list[i], .module = made};
    *module = made;
    return 0;
}

int hipModuleUnload(struct gpu_module *module) {
    wait_for_all_streams();
    free(module->kernels.list);
    free(module);
    return 0;
}

int hipModuleGetFunction(struct gpu_function **function, struct gpu_module *module, const char *name) {
    for (size_t i = 0; i < module->kernels.count; i++) {
        if (strcmp(module->kernels.list[i].name, name) == 0) {
            *function = &module->functions[i];
            return 0;
        }
    }
    return STAND_IN_NOT_FOUND;
}

int hipFuncGetAttribute(int *value, int attribute, struct gpu_function *function) {
    if (attribute != HIP_ABI_FUNCTION_REGISTERS && attribute != HIP_ABI_FUNCTION_STATIC_SHARED)
        return HIP_ABI_INVALID_VALUE;
    *value = (int)(attribute == HIP_ABI_FUNCTION_REGISTERS ? function->kernel->vgprs : function->kernel->lds);
    return 0;
}

static void run_launch(void *work) {
    struct pending_launch *launch = work;
    const struct amd_kernel *kernel = launch->kernel;
    if (fnmatch(setting("FAULT_IN", ""), kernel->name, 0) == 0)
        fault("memory access fault in %s, as asked", kernel->name);
    while (access(setting("HOLD_WHILE", ""), F_OK) == 0)
        usleep(1000);
    void *arguments[] = {launch->arguments + kernel->arguments[0].offset,
                         launch->arguments + kernel->arguments[1].offset};
    struct sim_launch simulated = {
        .kernel = kernel->name, .blocks = launch->blocks, .threads = launch->threads, .arguments = arguments};
    sim_run_function *run = simulator_symbol(kernel->arch, SIM_RUN_SYMBOL);
    save_launch(launch, false);
    if (!run(&simulated))
        fault("%s: %s", kernel->name, simulated.fault);
    save_launch(launch, true);
}

int enqueue_launch(struct gpu_stream *stream, struct pending_launch *launch) {
    log_call("launch %s", launch->kernel->name);
    return enqueue(stream, run_launch, launch);
}

static int check_geometry(const struct amd_kernel *kernel, const unsigned grid[3], const unsigned block[3],
                          unsigned shared_bytes) {
    uint64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint64_t size = (uint64_t)grid[axis] * block[axis];
        if (size > UINT32_MAX)
            return STAND_IN_INVALID_CONFIGURATION;
        if (size == 0 || block[axis] > MOST_THREADS)
            return HIP_ABI_INVALID_VALUE;
        threads *= block[axis];
    }
    if (threads > MOST_THREADS || kernel->lds + shared_bytes > (uint64_t)kernel->arch->isa->block_lds)
        return HIP_ABI_INVALID_VALUE;
    if (threads > kernel->threads)
        return STAND_IN_LAUNCH_FAILURE;
    bool is_flat = threads == block[0] && grid[1] == 1 && grid[2] == 1;
    return is_flat ? 0 : HIP_ABI_NOT_SUPPORTED;
}

/* HIP would copy as many bytes as the metadata says, whatever the host's structs hold. */
static bool arguments_agree(const struct amd_kernel *kernel, void **arguments) {
    bool (*host_sizes)(const char *, size_t *) = simulator_symbol(kernel->arch, "kiln_sim_argument_sizes");
    size_t sizes[SIMULATED_ARGUMENTS];
    if (!arguments || kernel->argument_count != SIMULATED_ARGUMENTS || !host_sizes(kernel->name, sizes))
        return false;
    for (int i = 0; i < SIMULATED_ARGUMENTS; i++)
        if (!arguments[i] || sizes[i] != kernel->arguments[i].size)
            return false;
    return true;
}

static void pack_arguments(struct pending_launch *launch, void **arguments) {
    const struct amd_kernel *kernel = launch->kernel;
    memset(launch->arguments, 0, kernel->arguments_size);
    for (int i = 0; i < kernel->argument_count; i++)
        memcpy(launch->arguments + kernel->arguments[i].offset, arguments[i], kernel->arguments[i].size);
    for (size_t at = 0; at + sizeof(void *) <= kernel->arguments_size; at += sizeof(void *)) {
        void *word;
        memcpy(&word, launch->arguments + at, sizeof word);
        if (is_host_only(word))
            fault("%s got the host's address of registered memory", kernel->name);
    }
}

int hipModuleLaunchKernel(struct gpu_function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                          struct gpu_stream *stream, void **arguments, void **extra) {
    if (!function)
        return STAND_IN_INVALID_IMAGE;
    const struct amd_kernel *kernel = function->kernel;
    int code = check_geometry(kernel, (unsigned[]){grid_x, grid_y, grid_z},
                              (unsigned[]){block_x, block_y, block_z}, shared_bytes);
    if (code)
        return code;
    if (extra || !arguments_agree(kernel, arguments))
        return HIP_ABI_INVALID_VALUE;
    struct pending_launch *launch = must_allocate(sizeof *launch + kernel->arguments_size);
    *launch = (struct pending_launch){kernel, function->module->path, grid_x, block_x, function->launches++};
    pack_arguments(launch, arguments);
    return record_launch(stream, launch) ? 0 : enqueue_launch(stream, launch);
}
