#include "kernels/gpu/code.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

/* Every target has this object. */
static const char WITNESS_SOURCE[] = "gemm_finish";

struct object {
    SLIST_ENTRY(object) link;
    char source[48];
    struct gpu_module *module;
};

/* The driver takes microseconds to count residents, so each geometry is asked about once. */
struct kernel {
    SLIST_ENTRY(kernel) link;
    char name[64];
    struct gpu_geometry geometry;
    int resident;
};

struct code_cache {
    char directory[PATH_MAX - 128];
    SLIST_HEAD(, object) objects;
    SLIST_HEAD(, kernel) kernels;
};

static void object_path(const struct gpu *gpu, const char *source, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s.%s", gpu->code->directory, source, gpu->facts.object_suffix);
}

bool code_cache_create(struct gpu *gpu, const char *directory, struct error *error) {
    gpu->code = calloc(1, sizeof *gpu->code);
    if (!gpu->code)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a device");
    snprintf(gpu->code->directory, sizeof gpu->code->directory, "%s", directory);
    char path[PATH_MAX];
    object_path(gpu, WITNESS_SOURCE, path);
    if (access(path, R_OK) != 0)
        return fail(error, KILN_NO_DEVICE, "%s: no kernels were built for %s (%s): %s is missing",
                    gpu->device.info.spec, gpu->device.info.name, gpu->device.info.arch, path);
    return true;
}

void code_cache_destroy(struct gpu *gpu) {
    struct code_cache *cache = gpu->code;
    if (!cache)
        return;
    while (!SLIST_EMPTY(&cache->kernels)) {
        struct kernel *kernel = SLIST_FIRST(&cache->kernels);
        SLIST_REMOVE_HEAD(&cache->kernels, link);
        free(kernel);
    }
    while (!SLIST_EMPTY(&cache->objects)) {
        struct object *object = SLIST_FIRST(&cache->objects);
        SLIST_REMOVE_HEAD(&cache->objects, link);
        gpu->driver->unload_module(object->module);
        free(object);
    }
    free(cache);
}

static struct object *find_object(struct gpu *gpu, const char *source, struct error *error) {
    struct object *object;
    SLIST_FOREACH(object, &gpu->code->objects, link) {
        if (strcmp(object->source, source) == 0)
            return object;
    }
    char path[PATH_MAX];
    object_path(gpu, source, path);
    object = calloc(1, sizeof *object);
    if (!gpu_check(gpu, object ? gpu->driver->load_module(&object->module, path) : gpu->driver->out_of_memory,
                   path, error)) {
        free(object);
        return NULL;
    }
    snprintf(object->source, sizeof object->source, "%s", source);
    SLIST_INSERT_HEAD(&gpu->code->objects, object, link);
    return object;
}

static bool load_kernel(struct gpu *gpu, const char *source, struct kernel *kernel, struct error *error) {
    const struct gpu_driver *driver = gpu->driver;
    struct gpu_geometry *geometry = &kernel->geometry;
    struct object *object = gpu_enter(gpu, error) ? find_object(gpu, source, error) : NULL;
    if (!object ||
        !gpu_check(gpu, driver->find_function(&geometry->function, object->module, kernel->name),
                   kernel->name, error) ||
        !gpu_check(gpu, driver->count_resident(&kernel->resident, geometry), kernel->name, error))
        return false;
    if (kernel->resident < 1)
        return fail(error, KILN_BAD_VARIANT,
                    "%s cannot hold %u blocks of %s with %u bytes of shared memory each",
                    gpu->device.info.name, geometry->cluster, kernel->name, geometry->shared_bytes);
    return true;
}

bool code_find(struct gpu *gpu, const char *source, const char *name, struct gpu_geometry *geometry,
               int *resident, struct error *error) {
    struct kernel *kernel;
    SLIST_FOREACH(kernel, &gpu->code->kernels, link) {
        if (kernel->geometry.shared_bytes == geometry->shared_bytes &&
            kernel->geometry.cluster == geometry->cluster && strcmp(kernel->name, name) == 0)
            break;
    }
    if (!kernel) {
        kernel = calloc(1, sizeof *kernel);
        if (!kernel)
            return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a kernel");
        snprintf(kernel->name, sizeof kernel->name, "%s", name);
        kernel->geometry = *geometry;
        if (!load_kernel(gpu, source, kernel, error)) {
            free(kernel);
            return false;
        }
        SLIST_INSERT_HEAD(&gpu->code->kernels, kernel, link);
    }
    geometry->function = kernel->geometry.function;
    int limit = gpu->device.worker_limit;
    *resident = limit && limit < kernel->resident ? limit : kernel->resident;
    return true;
}
