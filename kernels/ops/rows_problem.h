/* The problems of ops that work along one axis. Device code includes this file too, so it holds plain data
 * only. The order in which a row is summed depends only on the op and its length. */
#ifndef KILN_KERNELS_ROWS_PROBLEM_H
#define KILN_KERNELS_ROWS_PROBLEM_H

#include "protocol/kiln_types.h"

enum rows_kind {
    ROWS_RMS_NORM, /* of rows_family */
    ROWS_LAYER_NORM,
    ROWS_SOFTMAX,
    ROWS_LOG_SOFTMAX,
    ROWS_SUM,
    ROWS_MEAN,
    ROWS_ARGMAX, /* of pick_family */
    ROWS_TOP_K,
    ROWS_SAMPLE,
};

/* Indices of `views`. */
enum {
    ROW_X,
    ROW_OUT,

    ROW_RESIDUAL = ROW_OUT + 1, /* of the norms */
    ROW_SUM,
    ROW_WEIGHT,
    ROW_BIAS,

    ROW_FACTOR = ROW_OUT + 1, /* of sum: it multiplies x, which makes a dot product */

    ROW_INDICES = ROW_OUT + 1, /* of top_k */

    ROW_TEMPERATURE = ROW_OUT + 1, /* of sample */
    ROW_TOP_K,
    ROW_TOP_P,
    ROW_MIN_P,
    ROW_SEEDS,
    ROW_VIEWS
};

enum {
    ROW_AXES = KILN_MAX_RANK - 1,
    ROW_MOST_PARTS = 4096,      /* into which a long row is cut */
    PICK_MAX_COLUMNS = 1 << 24, /* of top_k and sample, whose rows are searched by one worker */
    PICK_MAX_K = 2048,
};

/* Strides are in bytes. An absent view has no dtype. */
struct row_view {
    uint64_t address;
    int64_t step; /* from a column to the next */
    int64_t strides[ROW_AXES];
    kiln_dtype dtype;
    int32_t is_weights;
};

struct rows_problem {
    enum rows_kind kind;
    int32_t columns;         /* 0 only for sum and mean */
    int64_t rows;            /* at least 1 */
    int32_t rank;            /* at least 1 */
    int32_t shape[ROW_AXES]; /* of the rows, the fastest axis first */
    float eps, scale;
    kiln_dtype sum_dtype; /* to which a norm rounds its input; none if it need not */
    int32_t k;
    struct row_view views[ROW_VIEWS];
};

/* What is known of some of a row's columns, before any is written.
 *   sum, mean        centre: their sum
 *   rms_norm         spread: the sum of their squares
 *   layer_norm       centre: their mean; spread: the sum of their squared distances from it
 *   the softmaxes    centre: the greatest, but at least -FLT_MAX; spread: the sum of exp(x - centre) */
struct row_moments {
    float centre, spread;
} __attribute__((aligned(8)));

#ifndef __cplusplus
extern const struct family rows_family, pick_family;
#endif

#endif
