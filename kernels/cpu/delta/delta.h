/* The delta rule on the CPU. */
#ifndef KILN_KERNELS_CPU_DELTA_H
#define KILN_KERNELS_CPU_DELTA_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/ops/delta_problem.h"

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_DELTA_VARIANTS[ISA_COUNT];

enum {
    DELTA_TILE_COLUMNS = 128
};

/* Some columns of one head's state, through some tokens. Columns do not affect each other. */
struct delta_tile {
    const struct delta_problem *problem;
    int64_t sequence, head;
    int64_t first_column, columns;  /* at most DELTA_TILE_COLUMNS */
    int64_t first_token, end_token; /* a tile that is not the first takes up from state_out */
};

typedef void delta_tile_fn(const struct delta_tile *tile, void *workspace);
delta_tile_fn delta_tile_generic, delta_tile_avx2, delta_tile_avx512;

#endif
