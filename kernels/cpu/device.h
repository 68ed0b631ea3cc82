/* The CPU as a device, for the variants that plan on it. */
#ifndef KILN_KERNELS_CPU_DEVICE_H
#define KILN_KERNELS_CPU_DEVICE_H

#include "kernels/core/device.h"
#include "kernels/core/library.h"

enum {
    CPU_MAX_THREADS = 1024,
    CPU_MAX_VARIANTS = 64,
};

struct cpu_device {
    struct device base;
    int64_t l1_size, l2_size;
    struct pool *pool;
    struct library blas;
    const struct variant *variants[CPU_MAX_VARIANTS];
};

bool cpu_plan_shuttle(struct device *device, uint64_t list, uint32_t most_pieces, struct plan *plan,
                      struct error *error);

#endif
