/* The CPU's device memory is this process's own. */
#ifndef KILN_KERNELS_CPU_MEMORY_H
#define KILN_KERNELS_CPU_MEMORY_H

#include "protocol/error.h"

static inline void *memory_at(uint64_t address) {
    return (void *)(uintptr_t)address;
}

/* Zeroed pages; a block of 2 MiB or more asks for transparent huge pages. */
bool memory_map(uint64_t size, void **block, struct error *error);
void memory_unmap(void *block, uint64_t size);

#endif
