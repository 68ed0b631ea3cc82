/* Bounded access to a linked AMDGPU ELF file in memory. */
#ifndef KILN_GPU_AMD_ELF_H
#define KILN_GPU_AMD_ELF_H

#include "protocol/error.h"

struct span {
    const char *data;
    size_t size;
};

/* Each result lies inside `file`. Both fail with KILN_BAD_FILE. */
bool elf_find_metadata(struct span file, struct span *msgpack, struct error *error);
bool elf_find_function(struct span file, const char *name, struct span *code, struct error *error);

#endif
