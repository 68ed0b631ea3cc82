/* The host side of the shuttle. */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/portable/shuttle_args.h"

enum {
    MOST_WORKERS = 64 /* each reads the list over the bus */
};

bool gpu_plan_shuttle(struct device *device, uint64_t list, uint32_t most_pieces, struct plan *plan,
                      struct error *error) {
    struct shuttle_args args = {list, (uint32_t)smaller(most_pieces, MOST_WORKERS)};
    struct gpu_geometry geometry = {.blocks = args.workers, .threads = SHUTTLE_THREADS, .cluster = 1};
    int resident;
    if (!most_pieces)
        return true;
    if (!code_find(gpu_of(device), "shuttle", "shuttle", &geometry, &resident, error) ||
        !gpu_add_launch(plan, &geometry, &args, sizeof args, error))
        return false;
    plan->launches[plan->launch_count - 1]->is_barrier = true;
    return true;
}
