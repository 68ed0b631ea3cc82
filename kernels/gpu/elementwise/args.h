/* What the element-wise kernels and rope's are told. */
#ifndef KILN_GPU_ELEMENTWISE_ARGS_H
#define KILN_GPU_ELEMENTWISE_ARGS_H

#include "kernels/ops/elementwise_problem.h"
#include "kernels/ops/rope_problem.h"

enum {
    ELEMENTWISE_THREADS =
        128, /* few, so that a block fits beside a product's and a row spreads over several */
    ALIGNED_MAX_RANK = 4,
    STRIDED_PIECE = 4, /* columns */
    ROPE_THREADS = 128,
    ROPE_PIECE = 8, /* pairs, where rows are aligned */
};

/* A piece is the columns that a thread takes at once: 16 bytes in the aligned kernels, or else STRIDED_PIECE.
 */
struct elementwise_args {
    uint32_t workers;
    uint32_t steps;  /* pieces for each thread of a tile */
    uint32_t across; /* pieces in a row */
    uint32_t packed; /* a bit for each view whose whole pieces take one access */
    int64_t tiles, pieces;
    struct elementwise_problem problem;
};

/* A team has a thread for each of its pairs, and takes one token. A tile is as many teams as a block holds.
 */
struct rope_args {
    uint32_t workers;
    int32_t team, teams;
    int32_t pair_groups;             /* ranges of `team` pairs in a head */
    int32_t head_groups, tile_heads; /* likewise, of heads in a token */
    int64_t tiles;
    struct rope_problem problem;
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant ELEMENTWISE_VARIANTS[];
#endif

#endif
