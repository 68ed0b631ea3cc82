/* A host step: work between two launches of a plan that only the host can do, and that may take seconds. The
 * plan's owner waits for the launches before it, runs it on any thread, and then queues the rest. */
#ifndef KILN_KERNELS_HOST_STEP_H
#define KILN_KERNELS_HOST_STEP_H

#include "kernels/core/plan.h"

/* Of scratch. */
struct host_range {
    uint64_t address, size;
};

/* An op puts this first in its own struct, which is plain data. */
struct host_step {
    size_t size;   /* of that struct */
    size_t launch; /* the one that follows it */
    struct host_range input, output;
    /* On copies of the two ranges. It touches nothing else, so it may outlive its plan and its device. */
    bool (*run)(const struct host_step *step, const void *input, void *output, struct error *error);
};

/* Adds a copy after the launches so far, of which there must be some, as there must after it. A plan has at
 * most one. Fails with KILN_UNSUPPORTED unless the plan takes it. */
bool plan_add_host_step(struct plan *plan, const struct host_step *step, struct error *error);

/* Running one takes these three in turn. The first sets *memory, which the caller frees even after a failure.
 */
bool host_step_fetch(const struct host_step *step, struct device *device, char **memory, struct error *error);
bool host_step_compute(const struct host_step *step, char *memory, struct error *error);
bool host_step_deliver(const struct host_step *step, struct device *device, const char *memory,
                       struct error *error);

#endif
