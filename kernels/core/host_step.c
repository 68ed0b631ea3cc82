#include "kernels/core/host_step.h"

#include <stdlib.h>
#include <string.h>

bool plan_add_host_step(struct plan *plan, const struct host_step *step, struct error *error) {
    if (!plan->takes_host_step || plan->host_step)
        return fail(error, KILN_UNSUPPORTED,
                    "it has a step on the host, so it runs only as a job of its own");
    plan->host_step = malloc(step->size);
    if (!plan->host_step)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    memcpy(plan->host_step, step, step->size);
    plan->host_step->launch = plan->launch_count;
    return true;
}

bool host_step_fetch(const struct host_step *step, struct device *device, char **memory,
                     struct error *error) {
    *memory = calloc(1, step->input.size + step->output.size);
    return *memory ? device->ops->read(device, step->input.address, *memory, step->input.size, error)
                   : fail(error, KILN_OUT_OF_MEMORY, "no host memory for a step on the host");
}

bool host_step_compute(const struct host_step *step, char *memory, struct error *error) {
    return step->run(step, memory, memory + step->input.size, error);
}

bool host_step_deliver(const struct host_step *step, struct device *device, const char *memory,
                       struct error *error) {
    return device->ops->write(device, step->output.address, memory + step->input.size, step->output.size,
                              error);
}
