#include <string.h>

#include "kernels/gpu/variants.h"
#include "tests/hip/suites.h"

static const struct amd_arch *arch_named(const char *target) {
    const struct amd_arch *arch;
    struct error error;
    ck_assert_msg(amd_arch_find(target, &arch, &error), "%s", error.message);
    return arch;
}

START_TEST(feature_suffixes_and_case_are_ignored) {
    ck_assert_str_eq(arch_named("gfx90a:sramecc+:xnack-")->name, "gfx90a");
    ck_assert_str_eq(arch_named("GFX1151")->name, "gfx1151");
}
END_TEST

static const char *const UNKNOWN[] = {"gfx1030", "gfx115", "gfx11510", "gfx908:xnack-", "sm_90", ":", ""};

START_TEST(an_unknown_architecture_gets_the_known_ones) {
    const struct amd_arch *arch;
    struct error error;
    ck_assert(!amd_arch_find(UNKNOWN[_i], &arch, &error));
    for (arch = AMD_ARCHS; arch->name; arch++)
        ck_assert_ptr_nonnull(strstr(error.message, arch->name));
}
END_TEST

START_TEST(tables_go_from_the_chip_to_the_portable_one) {
    struct device_info info = {0};
    amd_arch_name_tables(arch_named("gfx1103"), &info);
    ck_assert_str_eq(info.tables[0], "gfx1103");
    ck_assert_str_eq(info.tables[1], "gfx115x");
    ck_assert_str_eq(info.tables[2], "portable");
    info = (struct device_info){0};
    amd_arch_name_tables(arch_named("gfx942"), &info);
    ck_assert_str_eq(info.tables[1], "portable");
}
END_TEST

static const struct {
    const char *arch;
    int vgprs, lds, blocks;
} RESIDENTS[] = {
    {"gfx942", 32, 0, 8},     {"gfx942", 256, 0, 2},    {"gfx942", 257, 0, 1},     {"gfx942", 513, 0, 0},
    {"gfx942", 32, 32768, 2}, {"gfx942", 32, 32772, 1}, {"gfx950", 32, 65536, 2},  {"gfx1151", 192, 0, 4},
    {"gfx1151", 193, 0, 3},   {"gfx1150", 192, 0, 2},   {"gfx1151", 32, 65536, 2}, {"gfx1151", 32, 65537, 0},
};

START_TEST(whole_blocks_share_registers_and_lds) {
    ck_assert_int_eq(
        amd_resident_blocks(arch_named(RESIDENTS[_i].arch), 256, RESIDENTS[_i].vgprs, RESIDENTS[_i].lds),
        RESIDENTS[_i].blocks);
}
END_TEST

START_TEST(a_kernel_belongs_to_the_longest_name_that_begins_it) {
    const struct variant dot_1 = {.name = "dot_1"}, wide = {.name = "dot_1_wide"};
    const struct variant_list variants = {(const struct variant *[]){&wide, &dot_1}, 2};
    ck_assert_ptr_eq(variant_of_kernel(&variants, "dot_1"), &dot_1);
    ck_assert_ptr_eq(variant_of_kernel(&variants, "dot_1_f32"), &dot_1);
    ck_assert_ptr_eq(variant_of_kernel(&variants, "dot_1_wide_f32"), &wide);
    ck_assert_ptr_null(variant_of_kernel(&variants, "dot_16_f32"));
}
END_TEST

TCase *arch_tests(void) {
    TCase *tests = tcase_create("arch");
    tcase_add_test(tests, feature_suffixes_and_case_are_ignored);
    tcase_add_loop_test(tests, an_unknown_architecture_gets_the_known_ones, 0,
                        sizeof UNKNOWN / sizeof *UNKNOWN);
    tcase_add_test(tests, tables_go_from_the_chip_to_the_portable_one);
    tcase_add_loop_test(tests, whole_blocks_share_registers_and_lds, 0, sizeof RESIDENTS / sizeof *RESIDENTS);
    tcase_add_test(tests, a_kernel_belongs_to_the_longest_name_that_begins_it);
    return tests;
}
