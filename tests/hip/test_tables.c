/* Batch invariance as far as the AMD tables decide it, at sizes that the simulator cannot afford. */
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/variants.h"
#include "kernels/ops/gemm_problem.h"
#include "kernels/table/locate.h"
#include "kernels/table/select.h"
#include "tests/hip/suites.h"

static const int SIZES[] = {8, 333, 512, 768, 1024, 2048, 2432, 4096, 8192, 16384, 28672, 151936};
static const kiln_dtype DTYPES[] = {KILN_F16, KILN_BF16, KILN_F32};

static const struct table_row *choose(const struct table *table, struct gemm_problem problem, int m,
                                      int batch) {
    static const bool NONE_DISABLED[256];
    problem.m = m;
    problem.batch = batch;
    const struct table_row *row = select_row(table, &gemm_family, &problem, NONE_DISABLED);
    if (!row)
        ck_abort_msg("no row serves %d x %d x %d", m, problem.n, problem.k);
    return row;
}

/* Variants that differ only in the tile size after their first word sum in one order. */
static bool sum_alike(const struct table_row *a, const struct table_row *b) {
    return strncmp(a->variant->name, b->variant->name, strcspn(a->variant->name, "_") + 1) == 0 &&
           memcmp(&a->knobs, &b->knobs, sizeof a->knobs) == 0;
}

static void check_layer(const char *arch, const struct table *table, kiln_dtype dtype, int n, int k,
                        bool along_k) {
    struct gemm_problem problem = {
        .n = n,
        .k = k,
        .a = {.dtype = dtype, .row_stride = k, .col_stride = 1},
        .b = {.dtype = dtype, .row_stride = along_k ? 1 : n, .col_stride = along_k ? k : 1},
    };
    const struct table_row *alone = choose(table, problem, 1, 1);
    for (int rows = 2; rows <= GEMM_INVARIANT_ROWS; rows++)
        if (!sum_alike(alone, choose(table, problem, rows, 1)) ||
            !sum_alike(alone, choose(table, problem, 1, rows)))
            ck_abort_msg("%s: at N = %d and K = %d, %d rows sum in another order than one", arch, n, k, rows);
}

START_TEST(few_rows_sum_in_one_order) {
    const struct amd_arch *arch = &AMD_ARCHS[_i];
    struct variant_list variants = {0};
    struct data_dirs dirs;
    struct table table = {0};
    struct error error;
    ck_assert(locate_data(&dirs, &error) &&
              variants_possible(&(struct gpu_facts){.amd = arch}, &variants, &error));
    struct device device = {.variants = variants.list, .variant_count = variants.count};
    amd_arch_name_tables(arch, &device.info);
    ck_assert_msg(table_load(&table, dirs.tables, &device, NULL, &error), "%s", error.message);
    ck_assert_msg(table.rows->claim.is_stated, "%s has no table of its own", arch->name);
    for (size_t dtype = 0; dtype < sizeof DTYPES / sizeof *DTYPES; dtype++)
        for (size_t n = 0; n < sizeof SIZES / sizeof *SIZES; n++)
            for (size_t k = 0; k < sizeof SIZES / sizeof *SIZES; k++)
                for (int along_k = 0; along_k < 2; along_k++)
                    check_layer(arch->name, &table, DTYPES[dtype], SIZES[n], SIZES[k], along_k);
    table_free(&table);
    free(variants.list);
}
END_TEST

TCase *table_tests(void) {
    int arch_count = 0;
    while (AMD_ARCHS[arch_count].name)
        arch_count++;
    TCase *tests = tcase_create("tables");
    tcase_add_loop_test(tests, few_rows_sum_in_one_order, 0, arch_count);
    return tests;
}
