/* Lowering to the convert family, from tensors of any rank. */
#ifndef KILN_KERNELS_CONVERT_H
#define KILN_KERNELS_CONVERT_H

#include "kernels/ops/convert_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/scaled.h"

/* `codes` has passed scaled_check, and its values broadcast to the shape of `plain`. Values that read as 1
 * have that shape, but no dtype. */
bool convert_lower(enum convert_step step, const struct scaled *codes, const struct tensor *plain,
                   struct planner *planner, struct error *error);

/* Copies a tensor that broadcasts to `to`, rounding it if their dtypes differ. */
bool convert_copy(const struct tensor *from, const struct tensor *to, struct planner *planner,
                  struct error *error);

#endif
