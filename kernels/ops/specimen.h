/* What it takes to try an op at any size: operands like real ones, valid indices, and slices of a call that
 * are small enough for the reference. Every part is optional. */
#ifndef KILN_KERNELS_SPECIMEN_H
#define KILN_KERNELS_SPECIMEN_H

#include "kernels/ops/scaled.h"

/* Normal round 0 if it has a deviation, and otherwise even from `low` to `high`. */
struct spread {
    double low, high, deviation;
    bool is_whole; /* in a float dtype too */
};

struct named_spread {
    const char *operand;
    struct spread spread;
    bool is_unit; /* its rows have a norm of at most about 1, whatever their length */
};

enum {
    SLICER_LISTS = 2
};

/* Chooses one slice of a call. Slice 0 has the start of every axis, slice 1 the end, and later ones a mix. */
struct slicer {
    int index;
    uint64_t random_state;
    int64_t lists[SLICER_LISTS][2]; /* for slice_set_list */
    int list_count;
};

/* The functions get a checked call in host memory. */
struct specimen {
    const char *weights; /* the operands that usually are, as in "w bias"; scales and zeros follow theirs */
    const struct named_spread *spreads; /* where the default will not do; ends with a NULL operand */
    int row_axes;                       /* of the first output, that one token fills; by default the last */
    /* Writes valid indices into the operands of i32 and i64, but for those with a bit in `given`, which may
     * hold anything. Those of the first sequence or row must not depend on the later ones. */
    void (*arrange)(const struct call *call, uint32_t given);
    /* In place of the op's, where the content of operands decides. */
    struct op_cost (*cost)(const struct call *call);
    /* Turns a call with valid indices into one whose outputs are part of the same results. By default, an op
     * with by_rows gives some rows. */
    void (*slice)(struct call *call, struct slicer *slicer);
};

extern const struct specimen GEMM_SPECIMEN, LINEAR_SPECIMEN, GATED_LINEAR_SPECIMEN, GEMM_MULTI_SPECIMEN;
extern const struct specimen QKV_SPECIMEN;
extern const struct specimen GEMM_QUANT_SPECIMEN, GROUPED_SPECIMEN, MOE_SPECIMEN, EXPERT_GEMM_SPECIMEN;
extern const struct specimen ATTENTION_SPECIMEN, APPEND_SPECIMEN, DELTA_SPECIMEN;
extern const struct specimen NORM_SPECIMEN, SAMPLE_SPECIMEN, EMBEDDING_SPECIMEN, ROPE_SPECIMEN;
extern const struct specimen POSITIVE_SPECIMEN, WHERE_SPECIMEN, CONVERT_SPECIMEN;

/* These four apply the defaults. */
uint32_t specimen_weights(const struct op *op); /* a bit for each operand */
struct spread specimen_spread(const struct call *call, int operand);
struct op_cost specimen_cost(const struct call *call);
void specimen_slice(struct call *call, struct slicer *slicer);

/* For specimens. An operand that the op lacks is absent. */

const struct tensor *operand_named(const struct call *call, const char *name);
struct scaled scaled_named(const struct call *call, const char *name);

/* By its index in row-major order. */
int64_t index_get(const struct tensor *tensor, int64_t index);
void index_set(const struct tensor *tensor, int64_t index, int64_t value);
/* Gives offsets that divide `total` evenly. */
void index_divide(const struct tensor *offsets, int64_t total);
/* A jumbled order of 0 to count - 1, which repeats for later indices. */
int64_t index_jumbled(int64_t index, int64_t count);

struct window {
    int64_t first, count;
};

/* Up to `most` places of an axis that is not empty. With a `block` over 1, they lie in one block. */
struct window slicer_pick(struct slicer *slicer, int64_t size, int64_t most, int64_t block);
/* The rows of a group that has some, counted from its first. */
struct window slicer_pick_group(struct slicer *slicer, const struct tensor *offsets, int64_t most,
                                int64_t block, int64_t *group);

/* Narrows the axis that is `back` places from the end, where the last is 1. An operand that is absent, lacks
 * the axis or broadcasts along it stays as it is. */
void slice_axis(struct call *call, const struct tensor *operand, int back, struct window window);
/* With its scale and its zero. Along the last two axes, the window lies in one block or starts one. */
void slice_scaled(struct call *call, const struct scaled *operand, int back, struct window window);
/* Replaces an operand of indices with one or two values. */
void slice_set_list(struct call *call, struct slicer *slicer, const struct tensor *operand, int count,
                    const int64_t *values);

#endif
