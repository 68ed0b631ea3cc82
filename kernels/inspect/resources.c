/* The resource gate. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/name_list.h"
#include "kernels/gpu/variants.h"
#include "kernels/inspect/inspect.h"
#include "kernels/table/table.h"

struct audit {
    const struct amd_arch *arch;
    struct amd_kernels kernels;
    struct variant_list variants;
    struct table table;
    int problems;
};

#define complain(audit, name, ...)                                                                           \
    do {                                                                                                     \
        struct error problem;                                                                                \
        error_set(&problem, KILN_BAD_VARIANT, __VA_ARGS__);                                                  \
        print_problem(audit, name, &problem);                                                                \
    } while (0)

static void print_problem(struct audit *audit, const char *name, struct error *problem) {
    error_prefix(problem, "%s", name);
    printf("FAIL %s\n", problem->message);
    audit->problems++;
}

static int occupancy_of(const struct amd_kernel *kernel) {
    return amd_occupancy(kernel->arch, kernel->threads, kernel->vgprs, kernel->lds);
}

static void print_kernel(const struct amd_kernel *kernel) {
    char name[sizeof kernel->name];
    text_escape(name, sizeof name, kernel->name);
    printf("%-24s %5" PRIu64 " %5" PRIu64 " %6" PRIu64 " %7" PRIu64 " %6" PRIu64 " %9d  %s\n", name,
           kernel->vgprs, kernel->sgprs, kernel->spilled_vgprs, kernel->scratch, kernel->lds,
           occupancy_of(kernel), kernel->has_matrix_instruction ? kernel->arch->isa->matrix_name : "-");
}

/* A kernel whose name ends in a dtype serves only the rows that allow that dtype. */
static bool reaches(const struct audit *audit, const struct table_row *row, const struct amd_kernel *kernel) {
    if (variant_of_kernel(&audit->variants, kernel->name) != row->variant)
        return false;
    const char *suffix = strrchr(kernel->name, '_');
    for (int i = 0; suffix && i < row->condition_count; i++) {
        const struct family_key *key = &row->variant->family->keys[row->conditions[i].key];
        int dtype = strcmp(key->name, "dtype") == 0 ? name_index(key->choices, suffix + 1) : -1;
        if (dtype >= 0)
            return row->conditions[i].choices >> dtype & 1;
    }
    return true;
}

static void check_alone(struct audit *audit, const struct amd_kernel *kernel) {
    if (kernel->spilled_vgprs)
        complain(audit, kernel->name, "it spills %" PRIu64 " VGPRs", kernel->spilled_vgprs);
    if (kernel->scratch || kernel->has_dynamic_stack)
        complain(audit, kernel->name, "it uses %" PRIu64 " bytes of scratch%s", kernel->scratch,
                 kernel->has_dynamic_stack ? " and a dynamic stack" : "");
    if (kernel->wave_size != (uint64_t)audit->arch->isa->wave_size)
        complain(audit, kernel->name, "its waves have %" PRIu64 " lanes, not %d", kernel->wave_size,
                 audit->arch->isa->wave_size);
}

static uint64_t most_lds(const struct audit *audit, const struct table_row *row) {
    uint64_t most = 0;
    for (const struct amd_kernel *kernel = audit->kernels.list;
         kernel < audit->kernels.list + audit->kernels.count; kernel++)
        if (kernel->lds > most && reaches(audit, row, kernel))
            most = kernel->lds;
    return most;
}

/* Returns whether it holds. */
static bool check_claim(struct audit *audit, const struct amd_kernel *kernel, const struct table_row *row) {
    const struct resource_claim *claim = &row->claim;
    int before = audit->problems;
    if (kernel->lds != (uint64_t)claim->lds && kernel->lds == most_lds(audit, row))
        complain(audit, kernel->name, "it has %" PRIu64 " bytes of LDS, but a row claims %d", kernel->lds,
                 claim->lds);
    if (occupancy_of(kernel) < claim->occupancy)
        complain(audit, kernel->name, "its occupancy is %d, but a row claims %d", occupancy_of(kernel),
                 claim->occupancy);
    if (claim->matrix && !kernel->has_matrix_instruction)
        complain(audit, kernel->name, "it has no %s instruction, but a row claims one",
                 audit->arch->isa->matrix_name);
    return audit->problems == before;
}

static void check_against_rows(struct audit *audit, const struct amd_kernel *kernel) {
    bool reached = false, claimed = false;
    for (const struct table_row *row = audit->table.rows; row < audit->table.rows + audit->table.row_count;
         row++) {
        if (!reaches(audit, row, kernel))
            continue;
        reached = true;
        claimed |= row->claim.is_stated;
        if (row->claim.is_stated && !check_claim(audit, kernel, row))
            return;
    }
    if (!reached)
        complain(audit, kernel->name, "it is built, but no row can reach it");
    else if (!claimed)
        complain(audit, kernel->name, "no row states its resources");
}

static bool has_kernel_for(const struct audit *audit, const struct table_row *row) {
    for (size_t i = 0; i < audit->kernels.count; i++)
        if (reaches(audit, row, &audit->kernels.list[i]))
            return true;
    return false;
}

static bool has_kernel_named(const struct audit *audit, const char *name) {
    for (size_t i = 0; i < audit->kernels.count; i++)
        if (strcmp(audit->kernels.list[i].name, name) == 0)
            return true;
    return false;
}

static void check_none_missing(struct audit *audit) {
    for (const struct table_row *row = audit->table.rows; row < audit->table.rows + audit->table.row_count;
         row++)
        if (!row->variant->needs_blas && !has_kernel_for(audit, row))
            complain(audit, row->variant->name, "a row names it, but no kernel is built for that row");
    for (const char *const *name = SHARED_KERNELS; *name; name++)
        if (!has_kernel_named(audit, *name))
            complain(audit, *name, "every target needs it, but it is not built");
    if (audit->table.passed_over)
        complain(audit, "tables", "rows name a variant that does not exist (such rows: %zu)",
                 audit->table.passed_over);
}

static void print_notice(const char *message) {
    puts(message);
}

static bool load_tables(struct audit *audit, const char *folder, struct error *error) {
    if (!variants_possible(&(struct gpu_facts){.amd = audit->arch}, &audit->variants, error))
        return false;
    struct device on_paper = {.variants = audit->variants.list, .variant_count = audit->variants.count};
    amd_arch_name_tables(audit->arch, &on_paper.info);
    return table_load(&audit->table, folder, &on_paper, print_notice, error);
}

static void run_audit(struct audit *audit) {
    const struct amd_arch *arch = audit->arch;
    printf("%s: table %s, wave %d, %d VGPRs a lane, %d KiB of LDS for %d SIMDs\n", arch->name, arch->family,
           arch->isa->wave_size, arch->vgprs, arch->isa->unit_lds / 1024, AMD_UNIT_SIMDS);
    printf("%-24s VGPRs SGPRs spills scratch    LDS occupancy  matrix\n", "kernel");
    for (size_t i = 0; i < audit->kernels.count; i++)
        print_kernel(&audit->kernels.list[i]);
    for (size_t i = 0; i < audit->kernels.count; i++) {
        const struct amd_kernel *kernel = &audit->kernels.list[i];
        check_alone(audit, kernel);
        if (name_index(SHARED_KERNELS, kernel->name) < 0)
            check_against_rows(audit, kernel);
    }
    check_none_missing(audit);
    printf("%s: %zu kernels, problems: %d\n", arch->name, audit->kernels.count, audit->problems);
}

struct totals {
    int archs, problems;
};

static bool audit_if_built(const struct amd_arch *arch, const struct data_dirs *dirs, struct totals *totals,
                           struct error *error) {
    struct audit audit = {.arch = arch};
    bool ok = amd_read_objects(dirs->objects, arch, &audit.kernels, error) &&
              (audit.kernels.count == 0 || load_tables(&audit, dirs->tables, error));
    if (ok && audit.kernels.count) {
        if (totals->archs++)
            putchar('\n');
        run_audit(&audit);
        totals->problems += audit.problems;
    }
    table_free(&audit.table);
    free(audit.variants.list);
    free(audit.kernels.list);
    return ok;
}

bool inspect_resources(const char *arch_name, const struct data_dirs *dirs, struct error *error) {
    const struct amd_arch *wanted = NULL;
    if (*arch_name && !amd_arch_find(arch_name, &wanted, error))
        return false;
    struct totals totals = {0};
    for (const struct amd_arch *arch = AMD_ARCHS; arch->name; arch++)
        if ((!wanted || arch == wanted) && !audit_if_built(arch, dirs, &totals, error))
            return false;
    if (totals.archs == 0)
        return fail(error, KILN_BAD_FILE,
                    "no kernels were built for %s: ./run build makes them, with clang-22; %s has none",
                    wanted ? wanted->name : "AMD", dirs->objects);
    return totals.problems == 0 ||
           fail(error, KILN_BAD_VARIANT, "the resource gate failed (problems: %d)", totals.problems);
}
