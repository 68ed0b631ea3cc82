/* Fusion: a rule folds an op into the one that reads its result. fuse.c finds such pairs and proves that
 * folding is safe; fuse_rules.c says what each pair becomes. */
#ifndef KILN_KERNELS_FUSE_H
#define KILN_KERNELS_FUSE_H

#include "kernels/program/program.h"

/* The consumer's operand `input` is the very view that the producer writes as its only output, "out". */
struct fuse_pair {
    const struct program_op *producer, *consumer;
    int input;
};

struct fuse_rule {
    /* Whether the op may be a pair's consumer. */
    bool (*consumes)(const struct program_op *op);
    /* Builds the op that stands for both, or declines. The caller checks the result. */
    bool (*fold)(const struct fuse_pair *pair, struct program_op *fused);
    bool keeps_intermediate; /* the fused op still writes it, so later ops may read it */
    /* Optional, for a consumer that reads the result in two pieces. Gives the view that the operand `input`
     * and one other make up, which then stands for that operand; or declines. */
    bool (*join)(const struct program_op *op, int input, struct tensor *whole);
};

/* In the order in which they are tried. Ends with a zeroed rule. */
extern const struct fuse_rule FUSE_RULES[];

#endif
