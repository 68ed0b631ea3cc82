/* From operands to the views and caches of attention_problem.h. */
#ifndef KILN_KERNELS_ATTENTION_VIEW_H
#define KILN_KERNELS_ATTENTION_VIEW_H

#include "kernels/ops/attention_problem.h"
#include "kernels/ops/scaled.h"

enum {
    DTYPES_BYTE = DTYPES_FP8 | DTYPES_INT8
};

/* For each of a view's axes, how many places from the end of its tensor it lies; 0 where it has none. */
typedef int axis_order[ATTENTION_AXES];

/* [sequence, token, head, column], or the last few of those. */
extern const axis_order TOKENS;

struct attention_view view_of(const struct tensor *tensor, const axis_order order);
struct attention_cache cache_of(const struct scaled *cache);

/* Whether it has contiguous columns, and each row starts on a multiple of `grain` elements in memory. */
bool view_has_aligned_rows(const struct attention_view *view, int grain);

/* In elements from the address, to column 0. */
static inline int64_t view_row(const struct attention_view *view, int64_t sequence, int64_t token,
                               int64_t head) {
    return sequence * view->strides[AXIS_SEQUENCE] + token * view->strides[AXIS_TOKEN] +
           head * view->strides[AXIS_HEAD];
}

#endif
