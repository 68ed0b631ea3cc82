/* Whether strided views share memory, exactly: interleaved views that share no element are apart. */
#ifndef KILN_KERNELS_OVERLAP_H
#define KILN_KERNELS_OVERLAP_H

#include "kernels/core/tensor.h"

/* The question is NP-complete, so the search has a limit. Slices and transposes of dense arrays take a few
 * steps. */
enum {
    OVERLAP_WORK_LIMIT = 20000
};

enum overlap {
    OVERLAP_NONE,
    OVERLAP_FOUND,
    OVERLAP_UNDECIDED /* the work limit ran out, or a view has no extent */
};

enum overlap overlap_between(const struct tensor *first, const struct tensor *second);

/* Whether two indices of the view name one element. */
enum overlap overlap_within(const struct tensor *tensor);

/* The steps that this thread's searches have taken so far, for a caller that must bound many of them. */
int64_t overlap_steps(void);

/* Whether the two have one dtype, and every index names the same element in both. Leading axes of size 1 do
 * not count. */
bool same_view(const struct tensor *first, const struct tensor *second);

#endif
