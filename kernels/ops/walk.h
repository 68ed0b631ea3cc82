/* Views of one shape that are walked together, on as few axes as their strides allow. Device code includes
 * this file too, so it holds plain data only. */
#ifndef KILN_KERNELS_WALK_H
#define KILN_KERNELS_WALK_H

#include "protocol/kiln_types.h"

/* The output may be the very view of an input. */
enum {
    WALK_A,
    WALK_B,
    WALK_C,
    WALK_OUT,
    WALK_VIEWS
};

/* An absent view is all zeros. */
struct walk_view {
    uint64_t address;
    kiln_dtype dtype;
    int32_t size;                   /* of an element, in bytes */
    int64_t strides[KILN_MAX_RANK]; /* in bytes */
};

/* Axis 0 is the innermost: the columns. */
struct walk {
    int64_t elements;             /* at least 1 */
    int32_t rank;                 /* at least 1 */
    int32_t shape[KILN_MAX_RANK]; /* 1 past the rank, where the strides are 0 */
    struct walk_view views[WALK_VIEWS];
};

#ifndef __cplusplus
#include "kernels/core/tensor.h"

/* The inputs that are present broadcast to the output, which is not empty. Its last `kept` axes stay as they
 * are, and then the others keep their order. With none kept, they are ordered as the output lies in memory.
 */
struct walk walk_of(const struct tensor tensors[WALK_VIEWS], int kept);

/* Whether the view's columns are contiguous, and each of its rows starts on a multiple of `bytes`. */
bool walk_is_aligned(const struct walk *walk, int view, int bytes);

/* For an op's by_rows: whether `input`, which broadcasts to `out`, gives a row of it either its own row or
 * the same as every other. */
bool broadcasts_by_rows(const struct tensor *input, bool has_rows, const struct tensor *out);
#endif

#endif
