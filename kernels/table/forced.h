/* Running one chosen variant with no table between: for verification, tests and tuning. */
#ifndef KILN_KERNELS_FORCED_H
#define KILN_KERNELS_FORCED_H

#include "kernels/ops/family.h"

/* Appends the launches for `problem`. Fails with KILN_BAD_VARIANT when the variant does not fit it. */
bool forced_solve(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                  const struct family *family, const void *problem, struct plan *plan, struct error *error);

/* The same for all that a checked call lowers to. Fills an empty plan, and leaves it empty on failure. */
bool forced_plan(struct device *device, const struct variant *variant, const struct knob_values *knobs,
                 const struct call *call, struct plan *plan, struct error *error);

/* Flushes, then waits until `ticket` has finished or the queue has stopped. Fails with KILN_TIMEOUT after
 * `seconds`. */
bool queue_wait(struct queue *queue, uint64_t ticket, int seconds, struct queue_progress *progress,
                struct error *error);

#endif
