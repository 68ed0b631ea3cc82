/* A GPU as a device: opening it, its memory and its list of variants. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/blas/loader.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/variants.h"

bool gpu_check(const struct gpu *gpu, int code, const char *doing, struct error *error) {
    if (!code)
        return true;
    return fail(error, code == gpu->driver->out_of_memory ? KILN_OUT_OF_MEMORY : KILN_DEVICE_ERROR,
                "%s: %s: %s", gpu->device.info.spec, doing, gpu->driver->describe(code));
}

bool gpu_enter(const struct gpu *gpu, struct error *error) {
    return gpu_check(gpu, gpu->driver->bind_thread(), "binding a thread", error);
}

static bool check_allocation(const struct gpu *gpu, int code, uint64_t size, const char *kind,
                             struct error *error) {
    char doing[64];
    snprintf(doing, sizeof doing, "reserving %llu bytes of %s memory", (unsigned long long)size, kind);
    return gpu_check(gpu, code, doing, error);
}

static bool reserve(struct device *device, uint64_t size, uint64_t *address, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           check_allocation(gpu, gpu->driver->allocate(address, size), size, "device", error);
}

static void release(struct device *device, uint64_t address, uint64_t size) {
    (void)size;
    const struct gpu_driver *driver = gpu_of(device)->driver;
    driver->bind_thread();
    driver->free(address);
}

static bool reserve_pinned(struct device *device, size_t size, void **pinned, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           check_allocation(gpu, gpu->driver->allocate_pinned(pinned, size), size, "pinned", error);
}

static void release_pinned(struct device *device, void *pinned, size_t size) {
    (void)size;
    const struct gpu_driver *driver = gpu_of(device)->driver;
    driver->bind_thread();
    driver->free_pinned(pinned);
}

static bool map_host(struct device *device, void *host, size_t size, uint64_t *address, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           check_allocation(gpu, gpu->driver->map_host(address, host, size), size, "mapped host", error);
}

static void unmap_host(struct device *device, void *host) {
    const struct gpu_driver *driver = gpu_of(device)->driver;
    driver->bind_thread();
    driver->unmap_host(host);
}

static bool finish_transfer(const struct gpu *gpu, int code, const char *doing, struct error *error) {
    return gpu_check(gpu, code ? code : gpu->driver->synchronize(gpu->transfers), doing, error);
}

static bool zero(struct device *device, uint64_t address, uint64_t size, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           finish_transfer(gpu, gpu->driver->fill(address, 0, size, gpu->transfers), "zeroing memory", error);
}

static bool write_memory(struct device *device, uint64_t address, const void *data, size_t size,
                         struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           finish_transfer(gpu, gpu->driver->copy_to_device(address, data, size, gpu->transfers),
                           "writing memory", error);
}

static bool read_memory(struct device *device, uint64_t address, void *data, size_t size,
                        struct error *error) {
    struct gpu *gpu = gpu_of(device);
    return gpu_enter(gpu, error) &&
           finish_transfer(gpu, gpu->driver->copy_to_host(data, address, size, gpu->transfers),
                           "reading memory", error);
}

static void close_device(struct device *device) {
    struct gpu *gpu = gpu_of(device);
    gpu->driver->bind_thread();
    gpu_blas_destroy(gpu);
    code_cache_destroy(gpu);
    if (gpu->transfers)
        gpu->driver->destroy_stream(gpu->transfers);
    gpu->driver->close();
    free(gpu->variants);
    free(gpu);
}

static const struct device_ops GPU_OPS = {
    .reserve = reserve,
    .release = release,
    .reserve_pinned = reserve_pinned,
    .release_pinned = release_pinned,
    .map_host = map_host,
    .unmap_host = unmap_host,
    .zero = zero,
    .write = write_memory,
    .read = read_memory,
    .create_queue = gpu_create_queue,
    .plan_shuttle = gpu_plan_shuttle,
    .close = close_device,
};

static bool list_variants(struct gpu *gpu, const char *objects_dir, struct error *error) {
    struct variant_list variants = {0};
    bool ok = variants_built(&gpu->facts, objects_dir, &variants, error);
    gpu->device.variants = gpu->variants = variants.list;
    gpu->device.variant_count = variants.count;
    return ok;
}

static bool prepare(struct gpu *gpu, const char *objects_dir, struct error *error) {
    return gpu_enter(gpu, error) && code_cache_create(gpu, objects_dir, error) &&
           gpu_check(gpu, gpu->driver->create_stream(&gpu->transfers, true), "creating a stream", error) &&
           gpu_blas_create(gpu, objects_dir, error) && list_variants(gpu, objects_dir, error);
}

bool gpu_device_open(const char *api, int index, const struct device_options *options, struct device **device,
                     struct error *error) {
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a device");
    gpu->driver = strcmp(api, "hip") == 0 ? &HIP_DRIVER : &CUDA_DRIVER;
    gpu->device.ops = &GPU_OPS;
    snprintf(gpu->device.info.spec, sizeof gpu->device.info.spec, "%s:%d", api, index);
    if (!gpu->driver->open(index, &gpu->device.info, &gpu->facts, error)) {
        error_prefix(error, "%s", gpu->device.info.spec);
        free(gpu);
        return false;
    }
    if (!prepare(gpu, options->objects_dir ? options->objects_dir : ".", error)) {
        error->status = KILN_NO_DEVICE;
        close_device(&gpu->device);
        return false;
    }
    *device = &gpu->device;
    return true;
}
