#include "kernels/table/forced.h"

#include <sched.h>

#include "kernels/table/select.h"
#include "protocol/clock.h"

static bool check_fit(const struct variant *variant, const struct knob_values *knobs,
                      const struct family *family, const void *problem, struct error *error) {
    if (variant->family != family)
        return fail(error, KILN_BAD_VARIANT, "variant %s is not a %s kernel", variant->name, family->name);
    if (variant->fits(variant, problem, knobs->values, error))
        return true;
    error_prefix(error, "variant %s does not fit", variant_text(variant, knobs).text);
    return false;
}

bool forced_solve(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                  const struct family *family, const void *problem, struct plan *plan, struct error *error) {
    if (!check_fit(variant, knobs, family, problem, error))
        return false;
    plan->variant = variant;
    return variant->plan(variant, device, problem, knobs->values, plan, error);
}

bool forcing_takes(struct forcing *forcing, const struct variant *variant, const struct knob_values *knobs,
                   const struct family *family, const void *problem) {
    if (variant->family != family && forcing->refusal.status != KILN_OK)
        return false;
    bool fits = check_fit(variant, knobs, family, problem, &forcing->refusal);
    forcing->served |= fits;
    return fits;
}

bool forcing_succeeded(const struct forcing *forcing, struct error *error) {
    if (forcing->served || forcing->refusal.status == KILN_OK)
        return true;
    *error = forcing->refusal;
    return false;
}

struct forced_planner {
    struct planner planner;
    struct device *device;
    struct helpers helpers;
    const struct variant *variant;
    const struct knob_values *knobs;
    struct forcing forcing;
};

static const struct table_row *find_helper(const struct helpers *helpers, const struct family *family,
                                           const void *problem) {
    if (helpers->choose)
        return helpers->choose(helpers->context, family, problem);
    return helpers->table ? select_row(helpers->table, family, problem, NULL) : NULL;
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    struct forced_planner *self = (struct forced_planner *)planner;
    if (forcing_takes(&self->forcing, self->variant, self->knobs, family, problem))
        return forced_solve(self->device, self->variant, self->knobs, family, problem, planner->plan, error);
    const struct table_row *row = find_helper(&self->helpers, family, problem);
    if (row)
        return row->variant->plan(row->variant, self->device, problem, row->knobs.values, planner->plan,
                                  error);
    *error = self->forcing.refusal;
    return false;
}

/* Helpers do not count, since they would take work from the variant. */
static bool has_kernel(struct planner *planner, const struct family *family, const void *problem) {
    struct forced_planner *self = (struct forced_planner *)planner;
    return self->variant->family == family &&
           forcing_takes(&self->forcing, self->variant, self->knobs, family, problem);
}

bool forced_plan_helped(struct device *device, struct helpers helpers, const struct variant *variant,
                        const struct knob_values *knobs, const struct call *call, struct plan *plan,
                        struct error *error) {
    struct forced_planner self = {{solve, plan, has_kernel}, device, helpers, variant, knobs,
                                  .forcing.served = false};
    if (call->op->lower(call, &self.planner, error) && forcing_succeeded(&self.forcing, error))
        return true;
    plan_clear(plan);
    return false;
}

bool forced_plan(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                 const struct call *call, struct plan *plan, struct error *error) {
    return forced_plan_helped(device, (struct helpers){0}, variant, knobs, call, plan, error);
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
