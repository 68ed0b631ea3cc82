/* The GEMM variants of the CPU: a streaming one and a packed one for each instruction set. */
#ifndef KILN_KERNELS_CPU_GEMM_VARIANTS_H
#define KILN_KERNELS_CPU_GEMM_VARIANTS_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"

enum {
    CPU_GEMM_VARIANTS_PER_ISA = 2
};

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_GEMM_VARIANTS[ISA_COUNT][CPU_GEMM_VARIANTS_PER_ISA];
extern const struct variant CPU_GEMM_MULTI_VARIANTS[ISA_COUNT];

#endif
