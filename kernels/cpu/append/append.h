/* kv_append on the CPU. */
#ifndef KILN_KERNELS_CPU_APPEND_H
#define KILN_KERNELS_CPU_APPEND_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/ops/append_problem.h"

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_APPEND_VARIANTS[ISA_COUNT];

/* Writes one token's keys and values to a slot that is in range. */
typedef void append_token_fn(const struct append_problem *problem, int64_t token, int64_t slot);
append_token_fn append_token_generic, append_token_avx2, append_token_avx512;

#endif
