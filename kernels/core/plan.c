#include "kernels/core/plan.h"

#include <stdlib.h>
#include <string.h>

enum {
    LAUNCH_ALIGNMENT = 64
};

/* A large GPU, for cutting a plan into segments. */
#define SEGMENT_SECONDS 1e-3
#define FLOPS_A_SECOND 6e14
#define BYTES_A_SECOND 3e12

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

static size_t segment_start(const struct plan *plan, size_t segment) {
    return segment ? plan->segments[segment - 1].end : 0;
}

bool plan_end_segment(struct plan *plan, struct error *error) {
    if (segment_start(plan, plan->segment_count) == plan->launch_count)
        return true;
    struct segment *segments = realloc(plan->segments, (plan->segment_count + 1) * sizeof *segments);
    if (!segments)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    segments[plan->segment_count++] = (struct segment){.end = plan->launch_count};
    plan->segments = segments;
    plan->open_seconds = 0;
    return true;
}

double plan_estimate_seconds(double flops, double bytes) {
    return flops / FLOPS_A_SECOND + bytes / BYTES_A_SECOND;
}

bool plan_expect(struct plan *plan, double flops, double bytes, struct error *error) {
    double seconds = plan_estimate_seconds(flops, bytes);
    if (plan->open_seconds + seconds > SEGMENT_SECONDS && !plan_end_segment(plan, error))
        return false;
    plan->open_seconds += seconds;
    return true;
}

static bool move_launches(struct plan *plan, struct plan *part, struct error *error) {
    size_t count = plan->launch_count + part->launch_count;
    struct launch **launches = realloc(plan->launches, count * sizeof(struct launch *));
    if (!launches)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    plan->launches = launches;
    for (size_t i = 0; i < part->launch_count; i++) {
        bool full = plan->launch_count - segment_start(plan, plan->segment_count) >= PLAN_SEGMENT_LAUNCHES;
        if (full && !plan_end_segment(plan, error))
            return false;
        launches[plan->launch_count++] = part->launches[i];
        part->launches[i] = NULL;
    }
    if (part->scratch_size > plan->scratch_size)
        plan->scratch_size = part->scratch_size;
    return true;
}

bool plan_absorb(struct plan *plan, struct plan *part, struct error *error) {
    bool moved = part->launch_count == 0 || move_launches(plan, part, error);
    plan_clear(part);
    return moved;
}

/* segment_count when the launch stands alone. */
static size_t segment_of(const struct plan *plan, size_t index) {
    size_t low = 0, high = plan->segment_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (plan->segments[middle].end > index)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

size_t plan_segment_end(const struct plan *plan, size_t index) {
    size_t segment = segment_of(plan, index);
    return segment < plan->segment_count ? plan->segments[segment].end : index + 1;
}

bool plan_launch_segment(struct plan *plan, size_t first, struct queue *queue, uint64_t cursors, bool resume,
                         uint64_t *last_ticket, struct error *error) {
    size_t segment = segment_of(plan, first), end = plan_segment_end(plan, first);
    if (queue->ops->replay && !resume && end - first > 1 && first == segment_start(plan, segment) &&
        queue->ops->replay(queue, plan->launches + first, end - first, cursors,
                           &plan->segments[segment].graph, last_ticket))
        return true;
    for (size_t i = first; i < end; i++)
        if (!queue->ops->launch(queue, plan->launches[i], cursors, resume && i == first, last_ticket, error))
            return false;
    return true;
}

void plan_clear(struct plan *plan) {
    for (size_t i = 0; i < plan->segment_count; i++)
        if (plan->segments[i].graph)
            plan->segments[i].graph->destroy(plan->segments[i].graph);
    free(plan->segments);
    for (size_t i = 0; i < plan->launch_count; i++)
        free(plan->launches[i]);
    free(plan->launches);
    free(plan->host_step);
    *plan = (struct plan){.scratch = plan->scratch, .takes_host_step = plan->takes_host_step};
}
