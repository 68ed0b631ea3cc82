/* What AMD code objects say about their kernels. Needs no GPU and no HIP. */
#ifndef KILN_GPU_AMD_OBJECT_H
#define KILN_GPU_AMD_OBJECT_H

#include "kernels/gpu/amd/arch.h"

enum {
    AMD_MAX_ARGUMENTS = 8,
    AMD_MAX_OBJECT_SIZE = 256 << 20,
};

struct amd_argument {
    uint64_t offset, size;
};

struct amd_kernel {
    char name[64];
    char source[48]; /* its file's name, up to the first dot */
    const struct amd_arch *arch;
    uint64_t threads; /* at most, in a block */
    uint64_t wave_size, vgprs, sgprs, spilled_vgprs, lds, scratch;
    bool has_dynamic_stack, has_matrix_instruction;
    uint64_t arguments_size; /* with any that the runtime adds */
    struct amd_argument arguments[AMD_MAX_ARGUMENTS];
    int argument_count; /* of those that a launch passes */
};

/* Zero it first, and free `list` afterwards, after a failure too. */
struct amd_kernels {
    struct amd_kernel *list;
    size_t count;
};

/* These append, and fail with KILN_BAD_FILE. `path` begins the message. */
bool amd_parse_object(const char *path, const void *data, size_t size, struct amd_kernels *kernels,
                      struct error *error);
bool amd_read_object(const char *path, struct amd_kernels *kernels, struct error *error);

/* Reads every NAME.ARCH.hsaco in the folder, in order of name. Each must hold code for `arch`. */
bool amd_read_objects(const char *folder, const struct amd_arch *arch, struct amd_kernels *kernels,
                      struct error *error);

#endif
