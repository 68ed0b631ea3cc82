/* Cells like a given one, at other sizes. No op is known here: operands are resized in every likely way, and
 * the keys of the lowered step say which way was right. */
#ifndef KILN_TUNE_RESIZE_H
#define KILN_TUNE_RESIZE_H

#include "kernels/measure/cell.h"
#include "kernels/tune/evidence.h"

enum {
    CALL_MOST_STEPS = 16
};

/* Fills in the family, ordinal, keys, is_optional and parts of each step of a checked call, and gives their
 * number. `table` says whether an optional step is taken; with NULL none is. */
int steps_of_call(const struct call *call, const struct table *table, struct step steps[CALL_MOST_STEPS]);

/* These give the like of `step`, with a `cell` that the caller frees; or false if the op allows none. */

/* It differs only in its batch. The step's family has a batch rule. */
bool step_with_batch(const struct step *step, const struct table *table, struct batch_size size,
                     struct step *made);

enum {
    OTHER_SIZES = 3
};

/* It has the same batch, dtypes and layouts, and awkward sizes: the `which`th of OTHER_SIZES kinds. */
bool step_with_other_sizes(const struct step *step, const struct table *table, int which, struct step *made);

#endif
