/* Sizing a persistent grid and adding it to a plan. */
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"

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
    int64_t rounds = divide_up(tiles, smaller(available, GPU_MAX_WORKERS));
    return (uint32_t)divide_up(tiles, rounds);
}

bool gpu_find_workers(struct gpu *gpu, const char *source, const char *name, int64_t tiles,
                      struct gpu_geometry *geometry, struct error *error) {
    int resident;
    if (!code_find(gpu, source, name, geometry, &resident, error))
        return false;
    geometry->blocks = gpu_balance_workers(tiles, resident);
    return true;
}
