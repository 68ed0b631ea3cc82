/* Sizing a persistent grid and adding it to a plan. */
#include <string.h>

#include "kernels/gpu/gpu.h"

bool gpu_add_launch(struct plan *plan, const struct gpu_geometry *geometry, const void *args, size_t size,
                    struct error *error) {
    struct launch *launch = plan_add_launch(plan, sizeof *launch + size, error);
    if (!launch)
        return false;
    launch->geometry = *geometry;
    memcpy(launch->args, args, size);
    return true;
}

uint32_t gpu_balance_workers(int64_t tiles, int64_t available) {
    if (available > GPU_MAX_WORKERS)
        available = GPU_MAX_WORKERS;
    int64_t rounds = (tiles + available - 1) / available;
    return (uint32_t)((tiles + rounds - 1) / rounds);
}
