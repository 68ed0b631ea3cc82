/* The element-wise family and rope on the CPU. */
#ifndef KILN_KERNELS_CPU_ELEMENTWISE_H
#define KILN_KERNELS_CPU_ELEMENTWISE_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/ops/elementwise_problem.h"
#include "kernels/ops/rope_problem.h"

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_ELEMENTWISE_VARIANTS[ISA_COUNT], CPU_ROPE_VARIANTS[ISA_COUNT];

/* Works out `count` elements of one row, from those at each view's address on. */
typedef void stretch_fn(const struct elementwise_problem *problem, const uint64_t addresses[WALK_VIEWS],
                        int64_t count);
stretch_fn float_stretch_generic, float_stretch_avx2, float_stretch_avx512, integer_stretch;

/* Turns `heads` heads of one token, from the one at each view's address on. `frequencies` serve when the
 * problem has none. */
typedef void rope_heads_fn(const struct rope_problem *problem, const float *frequencies,
                           const uint64_t addresses[WALK_VIEWS], int64_t heads, void *workspace);
rope_heads_fn rope_heads_generic, rope_heads_avx2, rope_heads_avx512;

#endif
