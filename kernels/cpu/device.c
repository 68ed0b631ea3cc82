#include "kernels/cpu/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kernels/cpu/append/append.h"
#include "kernels/cpu/attention/variants.h"
#include "kernels/cpu/blas/blas.h"
#include "kernels/cpu/decode/decode.h"
#include "kernels/cpu/delta/delta.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/gemm/variants.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/quant/variants.h"
#include "kernels/cpu/queue.h"
#include "kernels/cpu/rows/rows.h"

static const struct {
    const char *name, *table;
} ISAS[ISA_COUNT] = {{"generic", "cpu"}, {"avx2", "cpu-avx2"}, {"avx512", "cpu-avx512"}};

static bool reserve_pinned(struct device *device, size_t size, void **pinned, struct error *error) {
    (void)device;
    return memory_map(size, pinned, error);
}

static void release_pinned(struct device *device, void *pinned, size_t size) {
    (void)device;
    memory_unmap(pinned, size);
}

static bool reserve(struct device *device, uint64_t size, uint64_t *address, struct error *error) {
    void *block = NULL;
    if (!reserve_pinned(device, size, &block, error))
        return false;
    *address = (uintptr_t)block;
    return true;
}

static void release(struct device *device, uint64_t address, uint64_t size) {
    release_pinned(device, memory_at(address), size);
}

static bool zero_memory(struct device *device, uint64_t address, uint64_t size, struct error *error) {
    (void)device;
    (void)error;
    if (size)
        memset(memory_at(address), 0, size);
    return true;
}

static bool write_memory(struct device *device, uint64_t address, const void *data, size_t size,
                         struct error *error) {
    (void)device;
    (void)error;
    if (size)
        memcpy(memory_at(address), data, size);
    return true;
}

static bool read_memory(struct device *device, uint64_t address, void *data, size_t size,
                        struct error *error) {
    return write_memory(device, (uintptr_t)data, memory_at(address), size, error);
}

static bool create_queue(struct device *device, struct queue **queue, struct error *error) {
    return cpu_queue_create(((struct cpu_device *)device)->pool, queue, error);
}

static void close_device(struct device *device) {
    library_end(device->blas);
    pool_destroy(((struct cpu_device *)device)->pool);
    free(device);
}

static const struct device_ops DEVICE_OPS = {
    .reserve = reserve,
    .release = release,
    .reserve_pinned = reserve_pinned,
    .release_pinned = release_pinned,
    .zero = zero_memory,
    .write = write_memory,
    .read = read_memory,
    .create_queue = create_queue,
    .plan_shuttle = cpu_plan_shuttle,
    .close = close_device,
};

static bool choose_isa(const char *widest, int *isa, struct error *error) {
    *isa = (int)host_isa();
    if (!widest)
        return true;
    for (int i = 0; i < ISA_COUNT; i++) {
        if (strcasecmp(widest, ISAS[i].name) == 0) {
            *isa = i < *isa ? i : *isa;
            return true;
        }
    }
    return fail(error, KILN_NO_DEVICE, "cpu: instruction set \"%s\" is none of avx512, avx2, generic",
                widest);
}

static void describe(struct cpu_device *cpu, int widest, int threads) {
    struct device *device = &cpu->base;
    device->ops = &DEVICE_OPS;
    device->info = (struct device_info){.spec = "cpu",
                                        .units = threads,
                                        .memory_size = host_memory_size(),
                                        .cache_size = (uint64_t)host_cache_size(3),
                                        .reads_host_memory = true,
                                        .poll_does_work = true};
    host_name(device->info.name, sizeof device->info.name);
    snprintf(device->info.arch, sizeof device->info.arch, "%s", ISAS[widest].table);
    device->variants = cpu->variants;
    for (int isa = widest; isa >= 0; isa--) {
        snprintf(device->info.tables[widest - isa], sizeof device->info.tables[0], "%s", ISAS[isa].table);
        for (int i = 0; i < CPU_GEMM_VARIANTS_PER_ISA; i++)
            cpu->variants[device->variant_count++] = &CPU_GEMM_VARIANTS[isa][i];
        cpu->variants[device->variant_count++] = &CPU_GEMM_MULTI_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_ATTENTION_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_APPEND_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_ELEMENTWISE_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_ROPE_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_DECODE_VARIANTS[isa];
        cpu->variants[device->variant_count++] = &CPU_DELTA_VARIANTS[isa];
        for (int i = 0; i < CPU_QUANT_VARIANTS_PER_ISA; i++)
            cpu->variants[device->variant_count++] = &CPU_QUANT_VARIANTS[isa][i];
        for (int i = 0; i < CPU_ROWS_VARIANTS_PER_ISA; i++)
            cpu->variants[device->variant_count++] = &CPU_ROWS_VARIANTS[isa][i];
    }
    for (int i = 0; i < CPU_BLAS_VARIANT_COUNT; i++)
        cpu->variants[device->variant_count++] = &CPU_BLAS_VARIANTS[i];
    cpu->blas.load = cpu_blas_load;
    device->blas = &cpu->blas;
    cpu->l1_size = host_cache_size(1);
    cpu->l2_size = host_cache_size(2);
}

bool cpu_device_open(const struct device_options *options, struct device **device, struct error *error) {
    int isa = ISA_GENERIC;
    if (!choose_isa(options->cpu_isa, &isa, error))
        return false;
    if (options->cpu_threads < 0 || options->cpu_threads > CPU_MAX_THREADS)
        return fail(error, KILN_NO_DEVICE, "cpu: the thread count %d is outside 0 to %d",
                    options->cpu_threads, CPU_MAX_THREADS);
    struct cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return fail(error, KILN_NO_DEVICE, "cpu: no host memory for the device");
    describe(cpu, isa, options->cpu_threads ? options->cpu_threads : host_threads());
    if (!pool_create(cpu->base.info.units, &cpu->pool, error)) {
        error->status = KILN_NO_DEVICE;
        free(cpu);
        return false;
    }
    *device = &cpu->base;
    return true;
}
