/* The shuttle on the CPU: one tile, which cannot be stopped halfway. */
#include "kernels/core/shuttle.h"

#include <string.h>

#include "kernels/core/plan.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/memory.h"

struct shuttle_job {
    struct cpu_launch base;
    const struct shuttle_list *list;
};

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)tile;
    (void)workspace;
    const struct shuttle_list *list = ((const struct shuttle_job *)launch)->list;
    const struct shuttle_piece *pieces = (const struct shuttle_piece *)(list + 1);
    for (uint32_t i = 0; i < list->count; i++)
        memcpy(memory_at(pieces[i].to), memory_at(pieces[i].from), pieces[i].size);
}

bool cpu_plan_shuttle(struct device *device, uint64_t list, uint32_t most_pieces, struct plan *plan,
                      struct error *error) {
    (void)device;
    if (!most_pieces)
        return true;
    struct shuttle_job *job = (struct shuttle_job *)plan_add_launch(plan, sizeof *job, error);
    if (job)
        *job = (struct shuttle_job){{.tiles = 1, .run_tile = run_tile, .is_tiny = true}, memory_at(list)};
    return job != NULL;
}
