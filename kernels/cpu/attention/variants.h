/* The attention variants of the CPU: one for each instruction set, which takes any problem. */
#ifndef KILN_KERNELS_CPU_ATTENTION_VARIANTS_H
#define KILN_KERNELS_CPU_ATTENTION_VARIANTS_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_ATTENTION_VARIANTS[ISA_COUNT];

#endif
