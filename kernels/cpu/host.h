/* What this machine offers the process. */
#ifndef KILN_KERNELS_CPU_HOST_H
#define KILN_KERNELS_CPU_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each needs all that the ones before it need. */
enum cpu_isa {
    ISA_GENERIC,
    ISA_AVX2,   /* with FMA and F16C */
    ISA_AVX512, /* F, BW, DQ and VL */
    ISA_COUNT
};

/* The widest that this build, the processor and the kernel all support. */
enum cpu_isa host_isa(void);

/* Whether the processor multiplies bf16 tiles. Asks the kernel, once, to let this process use them. */
bool host_grants_amx(void);

void host_name(char *name, size_t size);

/* The CPUs in the affinity mask, or fewer under a cgroup quota. */
int host_threads(void);

/* Physical memory, or less under a cgroup limit. */
uint64_t host_memory_size(void);

/* Bytes of one core's data cache at level 1 or 2, or of the shared one at 3; a modest guess when the system
 * does not say. */
int64_t host_cache_size(int level);

#endif
