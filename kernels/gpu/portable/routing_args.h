/* What the host and the routing kernels agree on. */
#ifndef KILN_GPU_PORTABLE_ROUTING_ARGS_H
#define KILN_GPU_PORTABLE_ROUTING_ARGS_H

#include "kernels/gpu/portable/gemm_args.h"
#include "kernels/ops/routing_problem.h"

enum {
    ROUTE_FEW_TOKENS = 16,   /* one block picks for them sooner than a second launch could start */
    ROUTE_PICK_TOKENS = 8,   /* in a tile of ROUTE_PICK */
    ROUTE_CHUNK_TOKENS = 128 /* that one block sorts */
};

/* The launches of ROUTING_CHOOSE: ALL; or PICK and SORT; or PICK, COUNT, SCAN and PLACE. Ids need no
 * PICK, since COUNT reads them. */
enum route_stage {
    ROUTE_ALL,
    ROUTE_PICK,  /* leaves each choice's expert where its row will be */
    ROUTE_SORT,  /* one chunk */
    ROUTE_COUNT, /* each chunk's tokens for each expert */
    ROUTE_SCAN,  /* turns those counts into rows, and writes the spans */
    ROUTE_PLACE,
};

struct routing_args {
    struct routing_problem problem;
    uint32_t workers;
    int32_t stage;
    /* int32 [1 + chunks, groups]. After ROUTE_SCAN: each expert's first row, and then how many of its rows
     * belong to earlier chunks. */
    uint64_t counts;
};

/* Even a row of no columns has a thread, which writes its span. */
ANYWHERE int32_t quads_to_spread(int32_t k) {
    return k ? (k + 3) / 4 : 1;
}

#endif
