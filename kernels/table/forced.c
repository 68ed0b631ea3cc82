#include "kernels/table/forced.h"

#include "protocol/clock.h"
#include <sched.h>

bool forced_solve(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                  const struct family *family, const void *problem, struct plan *plan, struct error *error) {
    if (variant->family != family)
        return fail(error, KILN_BAD_VARIANT, "variant %s is not a %s kernel", variant->name, family->name);
    if (!variant->fits(variant, problem, knobs->values, error)) {
        error_prefix(error, "variant %s does not fit", variant_text(variant, knobs).text);
        return false;
    }
    plan->variant = variant;
    return variant->plan(variant, device, problem, knobs->values, plan, error);
}

struct forcing {
    struct planner planner;
    struct device *device;
    const struct variant *variant;
    const struct knob_values *knobs;
    struct plan *plan;
};

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    struct forcing *forcing = (struct forcing *)planner;
    return forced_solve(forcing->device, forcing->variant, forcing->knobs, family, problem, forcing->plan,
                        error);
}

bool forced_plan(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                 const struct call *call, struct plan *plan, struct error *error) {
    struct forcing forcing = {{solve}, device, variant, knobs, plan};
    if (call->op->lower(call, &forcing.planner, error))
        return true;
    plan_clear(plan);
    return false;
}

bool queue_wait(struct queue *queue, uint64_t ticket, int seconds, struct queue_progress *progress,
                struct error *error) {
    int64_t deadline = clock_ns() + seconds * NS_PER_S;
    if (!queue->ops->flush(queue, error))
        return false;
    for (bool late = false; queue->ops->poll(queue, progress, error); late = clock_ns() > deadline) {
        if (progress->finished >= ticket || progress->stopped)
            return true;
        if (late)
            return fail(error, KILN_TIMEOUT, "the device did not finish in %d s", seconds);
        sched_yield(); /* a device that runs on the host's cores needs this one too */
    }
    return false;
}
