#include "kernels/core/plan.h"

#include <stdlib.h>
#include <string.h>

enum {
    LAUNCH_ALIGNMENT = 64
};

uint64_t plan_claim_scratch(struct plan *plan, uint64_t size) {
    const uint64_t ceiling = UINT64_C(1) << 60;
    uint64_t address = plan->scratch + plan->scratch_size;
    uint64_t end = size < ceiling - plan->scratch_size ? plan->scratch_size + size : ceiling;
    plan->scratch_size = (end + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
    return address;
}

struct launch *plan_add_launch(struct plan *plan, size_t size, struct error *error) {
    size_t padded = (size + LAUNCH_ALIGNMENT - 1) / LAUNCH_ALIGNMENT * LAUNCH_ALIGNMENT;
    struct launch **launches = realloc(plan->launches, (plan->launch_count + 1) * sizeof(struct launch *));
    if (launches)
        plan->launches = launches;
    struct launch *launch = launches ? aligned_alloc(LAUNCH_ALIGNMENT, padded) : NULL;
    if (!launch) {
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
        return NULL;
    }
    memset(launch, 0, padded);
    plan->launches[plan->launch_count++] = launch;
    return launch;
}

void plan_clear(struct plan *plan) {
    for (size_t i = 0; i < plan->launch_count; i++)
        free(plan->launches[i]);
    free(plan->launches);
    *plan = (struct plan){.scratch = plan->scratch};
}
