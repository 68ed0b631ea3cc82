#include "kernels/gpu/amd/arch.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "kernels/core/name_list.h"

enum {
    KIB = 1024
};

/* Opcodes 0xd8 and 0xd9 only move accumulators. */
#define CDNA                                                                                                 \
    .matrix_name = "mfma", .wave_size = 64, .most_waves = 8, .unit_compute_units = 1, .matrix_encoding = 0xd3
#define RDNA .matrix_name = "wmma", .wave_size = 32, .most_waves = 16, .matrix_encoding = 0xcc

// clang-format off
static const struct amd_isa CDNA2_3 = {
    CDNA, .unit_lds = 64 * KIB, .block_lds = 64 * KIB, .lds_granule = 512,
    .matrix_opcodes = {{0xbe, 0xd7}, {0xda, 0xff}}};
static const struct amd_isa CDNA4 = {
    CDNA, .unit_lds = 160 * KIB, .block_lds = 160 * KIB, .lds_granule = 1280,
    .matrix_opcodes = {{0xad, 0xae}, {0xb5, 0xd7}, {0xda, 0xff}}};
static const struct amd_isa RDNA3 = {
    RDNA, .unit_compute_units = 2, .unit_lds = 128 * KIB, .block_lds = 64 * KIB, .lds_granule = 1024,
    .matrix_opcodes = {{0x40, 0x45}}};
static const struct amd_isa RDNA4 = {
    RDNA, .unit_compute_units = 2, .unit_lds = 128 * KIB, .block_lds = 64 * KIB, .lds_granule = 1024,
    .matrix_opcodes = {{0x40, 0x4a}, {0x50, 0x5a}}};
static const struct amd_isa GFX125 = {
    RDNA, .unit_compute_units = 1, .unit_lds = 320 * KIB, .block_lds = 320 * KIB, .lds_granule = 2048,
    .matrix_opcodes = {{0x33, 0x33}, {0x5d, 0x88}}};

const struct amd_arch AMD_ARCHS[] = {
    /* name     isa       family     vgprs granule matrix */
    {"gfx90a",  &CDNA2_3, "gfx90a",  512,  8,      MATRIX_FLUSHING},
    {"gfx942",  &CDNA2_3, "gfx942",  512,  8,      MATRIX_FNUZ},
    {"gfx950",  &CDNA4,   "gfx950",  512,  8,      MATRIX_OCP},
    {"gfx1100", &RDNA3,   "gfx110x", 1536, 24,     MATRIX_PLAIN},
    {"gfx1101", &RDNA3,   "gfx110x", 1536, 24,     MATRIX_PLAIN},
    {"gfx1102", &RDNA3,   "gfx115x", 1024, 16,     MATRIX_PLAIN},
    {"gfx1103", &RDNA3,   "gfx115x", 1024, 16,     MATRIX_PLAIN},
    {"gfx1150", &RDNA3,   "gfx115x", 1024, 16,     MATRIX_PLAIN},
    {"gfx1151", &RDNA3,   "gfx1151", 1536, 24,     MATRIX_PLAIN},
    {"gfx1152", &RDNA3,   "gfx115x", 1024, 16,     MATRIX_PLAIN},
    {"gfx1153", &RDNA3,   "gfx115x", 1024, 16,     MATRIX_PLAIN},
    {"gfx1200", &RDNA4,   "gfx120x", 1536, 24,     MATRIX_OCP},
    {"gfx1201", &RDNA4,   "gfx120x", 1536, 24,     MATRIX_OCP},
    {"gfx1250", &GFX125,  "gfx1250", 1024, 16,     MATRIX_OCP},
    {0},
};
// clang-format on

bool amd_arch_find(const char *target, const struct amd_arch **arch, struct error *error) {
    size_t length = strcspn(target, ":");
    struct name_list known = {0};
    for (*arch = AMD_ARCHS; (*arch)->name; ++*arch) {
        if (strlen((*arch)->name) == length && strncasecmp((*arch)->name, target, length) == 0)
            return true;
        name_list_add(&known, (*arch)->name);
    }
    return fail(error, KILN_UNSUPPORTED, "unknown AMD architecture \"%.64s\"; kiln knows %s", target,
                known.text);
}

void amd_arch_name_tables(const struct amd_arch *arch, struct device_info *info) {
    int count = 0;
    snprintf(info->arch, sizeof info->arch, "%s", arch->name);
    if (strcmp(arch->name, arch->family) != 0)
        snprintf(info->tables[count++], sizeof *info->tables, "%s", arch->name);
    snprintf(info->tables[count++], sizeof *info->tables, "%s", arch->family);
    snprintf(info->tables[count], sizeof *info->tables, "portable");
}

/* At least 1. */
static uint64_t granules(uint64_t amount, int granule) {
    return amount ? (amount - 1) / (uint64_t)granule + 1 : 1;
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

int amd_resident_blocks(const struct amd_arch *arch, uint64_t threads, uint64_t vgprs, uint64_t lds) {
    const struct amd_isa *isa = arch->isa;
    if (lds > (uint64_t)isa->block_lds)
        return 0;
    uint64_t waves = (uint64_t)(arch->vgprs / arch->vgpr_granule) / granules(vgprs, arch->vgpr_granule);
    uint64_t blocks =
        at_most(waves, (uint64_t)isa->most_waves) * AMD_UNIT_SIMDS / granules(threads, isa->wave_size);
    return (int)at_most(blocks,
                        (uint64_t)(isa->unit_lds / isa->lds_granule) / granules(lds, isa->lds_granule));
}

int amd_occupancy(const struct amd_arch *arch, uint64_t threads, uint64_t vgprs, uint64_t lds) {
    uint64_t blocks = (uint64_t)amd_resident_blocks(arch, threads, vgprs, lds);
    return (int)(blocks * granules(threads, arch->isa->wave_size) / AMD_UNIT_SIMDS);
}

bool amd_has_matrix_instruction(const struct amd_arch *arch, const void *code, size_t size) {
    const struct amd_isa *isa = arch->isa;
    for (const uint8_t *word = code; size >= sizeof(uint32_t);
         word += sizeof(uint32_t), size -= sizeof(uint32_t)) {
        for (size_t i = 0; i < sizeof isa->matrix_opcodes / sizeof *isa->matrix_opcodes; i++) {
            struct opcode_range range = isa->matrix_opcodes[i];
            if (range.last && word[3] == isa->matrix_encoding && word[2] >= range.first &&
                word[2] <= range.last)
                return true;
        }
    }
    return false;
}
