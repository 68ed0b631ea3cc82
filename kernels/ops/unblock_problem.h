/* The problem behind dequantize and embedding of a block dtype: rows of blocks become plain floats. Device
 * code includes this file too. Results are exact: block_value, rounded to out's dtype. */
#ifndef KILN_KERNELS_UNBLOCK_PROBLEM_H
#define KILN_KERNELS_UNBLOCK_PROBLEM_H

#include "kernels/ops/elementwise_problem.h"

/* Axis 0 of the walk is the columns, a whole number of blocks, and the other axes count rows. WALK_A gives
 * the first byte of each row, and does not move along the columns. WALK_OUT is f16, bf16 or f32, with any
 * strides. WALK_C is absent, or holds untrusted ids that move WALK_A as in ELEMENT_LOOK_UP. */
struct unblock_problem {
    kiln_dtype dtype;
    int32_t is_weights;
    struct id_range ids;
    struct walk walk;
};

#ifndef __cplusplus
#include "kernels/ops/family.h"

extern const struct family unblock_family;

/* `blocks` broadcasts to `out`. `ids` may be NULL, or else broadcasts to it too, with one column. */
bool unblock_lower(const struct tensor *blocks, const struct tensor *ids, const struct id_range *range,
                   const struct tensor *out, struct planner *planner, struct error *error);
#endif

#endif
