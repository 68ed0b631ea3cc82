/* What the delta rule's kernels are told.
 *
 * The columns of a state do not affect each other, so a unit of work is some columns of one head. A tile
 * takes a unit through one span of tokens. A worker has all the tiles of its units, in order, and each of its
 * threads takes up the elements that it left in state_out. */
#ifndef KILN_GPU_DELTA_ARGS_H
#define KILN_GPU_DELTA_ARGS_H

#include "kernels/ops/delta_problem.h"

enum {
    RECURRENT_THREADS = 256,
    RECURRENT_ROW_LANES = 16, /* threads that share a column */
    RECURRENT_SPAN = 256,

    CHUNKED_WAVES = 4,
    CHUNKED_COLUMNS = 32,
    CHUNKED_SPAN = 1024,
    CHUNK = 32, /* tokens */
};

/* What a chunk needs that does not depend on the state, in the terms of delta_problem.h. Tokens past the end
 * change nothing. */
struct chunk_record {
    uint16_t solver[CHUNK][CHUNK]; /* u = solver (v - decay(i, -1) S^T k), in q's dtype */
    uint16_t scores[CHUNK][CHUNK]; /* decay(i, j) q_i . k_j, and 0 above the diagonal */
    float since_start[CHUNK];      /* decay(i, -1) */
    float until_end[CHUNK];        /* decay(last, j) */
};

struct delta_args {
    struct delta_problem problem;
    uint64_t records; /* [batch, heads, chunks] */
    int64_t units, tiles;
    uint32_t workers;
    int32_t spans, chunks;
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant DELTA_VARIANTS[];
#endif

#endif
