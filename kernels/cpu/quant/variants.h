/* The CPU's variants for quantized products, routing and conversion: one of each for each instruction set,
 * which takes any problem. */
#ifndef KILN_KERNELS_CPU_QUANT_VARIANTS_H
#define KILN_KERNELS_CPU_QUANT_VARIANTS_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"

enum {
    CPU_QUANT_VARIANTS_PER_ISA = 4
};

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_QUANT_VARIANTS[ISA_COUNT][CPU_QUANT_VARIANTS_PER_ISA];

#endif
