/* The AMD architectures that kiln has kernels for, and their hardware facts. */
#ifndef KILN_GPU_AMD_ARCH_H
#define KILN_GPU_AMD_ARCH_H

#include "kernels/core/device.h"

/* A block runs on one unit of four SIMDs, which is also what HIP calls a multiprocessor. */
enum {
    AMD_UNIT_SIMDS = 4
};

struct opcode_range {
    uint8_t first, last;
};

/* What the chips of one instruction set share. */
struct amd_isa {
    const char *matrix_name; /* "mfma" or "wmma" */
    int wave_size;
    int most_waves;         /* on a SIMD */
    int unit_compute_units; /* RDNA pairs them */
    int unit_lds, block_lds, lds_granule;
    /* A matrix instruction's first word has this top byte, and then a byte in one of these ranges. */
    uint8_t matrix_encoding;
    struct opcode_range matrix_opcodes[3];
};

/* What its matrix instructions take, beyond f16, bf16 and i8. The tile headers say the same. */
enum matrix_kind {
    MATRIX_PLAIN,
    MATRIX_FLUSHING, /* nothing, and they take subnormal inputs for zero */
    MATRIX_FNUZ,
    MATRIX_OCP,
    MATRIX_KINDS
};

struct amd_arch {
    const char *name;
    const struct amd_isa *isa;
    const char *family;      /* its table */
    int vgprs, vgpr_granule; /* in a lane of a SIMD, for all its waves together */
    enum matrix_kind matrix;
};

/* Ends with one that has no name. */
extern const struct amd_arch AMD_ARCHS[];

/* `target` may have feature suffixes, as in "gfx90a:sramecc+:xnack-". Fails with KILN_UNSUPPORTED. */
bool amd_arch_find(const char *target, const struct amd_arch **arch, struct error *error);

/* Sets info->arch and info->tables. */
void amd_arch_name_tables(const struct amd_arch *arch, struct device_info *info);

/* How many blocks one unit holds at once; 0 when it cannot run even one. */
int amd_resident_blocks(const struct amd_arch *arch, uint64_t threads, uint64_t vgprs, uint64_t lds);

/* The same in waves on a SIMD, which is how occupancy is usually stated. */
int amd_occupancy(const struct amd_arch *arch, uint64_t threads, uint64_t vgprs, uint64_t lds);

/* Looks for the encoding in every word, so a constant that looks like one counts too. */
bool amd_has_matrix_instruction(const struct amd_arch *arch, const void *code, size_t size);

#endif
