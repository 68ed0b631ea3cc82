/* Running one chosen variant with no table between: for verification, tests and tuning. */
#ifndef KILN_KERNELS_FORCED_H
#define KILN_KERNELS_FORCED_H

#include "kernels/table/table.h"

/* Appends the launches for `problem`. Fails with KILN_BAD_VARIANT when the variant does not fit it. */
bool forced_solve(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                  const struct family *family, const void *problem, struct plan *plan, struct error *error);

/* What became of a chosen variant over the steps of a call. Zero it. */
struct forcing {
    bool served;
    struct error refusal; /* why it did not take a step: one of its own family, if there is any */
};

/* Whether the variant takes this step. */
bool forcing_takes(struct forcing *forcing, const struct variant *variant, const struct knob_values *knobs,
                   const struct family *family, const void *problem);

/* Fails with KILN_BAD_VARIANT when there were steps and it took none. */
bool forcing_succeeded(const struct forcing *forcing, struct error *error);

/* Who solves the steps that a chosen variant does not take. */
struct helpers {
    const struct table *table; /* NULL for nobody */
    /* Optional: picks the row in place of select_row, or gives NULL. */
    const struct table_row *(*choose)(void *context, const struct family *family, const void *problem);
    void *context;
};

/* Plans a checked call with the variant on every step that it fits. Fills an empty plan, and leaves it empty
 * on failure: KILN_BAD_VARIANT when it fits no step, or no helper fits another. */
bool forced_plan_helped(struct device *device, struct helpers helpers, const struct variant *variant,
                        const struct knob_values *knobs, const struct call *call, struct plan *plan,
                        struct error *error);

/* The same with no helpers. */
bool forced_plan(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                 const struct call *call, struct plan *plan, struct error *error);

/* Flushes, then waits until `ticket` has finished or the queue has stopped. Fails with KILN_TIMEOUT after
 * `seconds`. */
bool queue_wait(struct queue *queue, uint64_t ticket, int seconds, struct queue_progress *progress,
                struct error *error);

#endif
