/* What the kv_append kernel is told. */
#ifndef KILN_GPU_APPEND_ARGS_H
#define KILN_GPU_APPEND_ARGS_H

#include "kernels/ops/append_problem.h"

enum {
    APPEND_THREADS = 256,
    APPEND_RUN_TOKENS = 2048, /* each tile reads the slots of its whole run */
    APPEND_TILE_TOKENS = 16,  /* at most */
    APPEND_PIECE = 8,         /* columns that a thread moves at once, where it can */
};

struct append_args {
    struct append_problem problem;
    uint32_t workers;
    int32_t first_token, end_token; /* one run, unless it only checks */
    int32_t tile_tokens;
    int32_t only_checks;
    int32_t in_pieces[2]; /* a side has aligned rows of 16 bits, for a cache of that dtype or of 8 bits */
};

#ifndef __cplusplus
/* Ends with a variant that has no name. */
extern const struct variant APPEND_VARIANTS[];
#endif

#endif
