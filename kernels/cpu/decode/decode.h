/* decode_step on the CPU. A first stage has a tile for each row, KV head and split. If there can be splits, a
 * second folds them, with a tile for each row. */
#ifndef KILN_KERNELS_CPU_DECODE_H
#define KILN_KERNELS_CPU_DECODE_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/launch.h"
#include "kernels/ops/decode_split.h"

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_DECODE_VARIANTS[ISA_COUNT];

/* One head's softmax over some keys, not yet divided by `total`. */
struct decode_partial {
    _Alignas(64) float sums[DECODE_MAX_SIZE];
    float top, total;
};

struct decode_job {
    struct cpu_launch base;
    struct decode_problem problem;
    int64_t splits, first_stage;
    struct decode_partial *partials; /* [rows, heads, splits] */
};

typedef void decode_tile_fn(const struct cpu_launch *launch, int64_t tile, void *workspace);
decode_tile_fn decode_tile_generic, decode_tile_avx2, decode_tile_avx512;

#endif
