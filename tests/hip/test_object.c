/* The object reader on damaged files. Each copy is on the heap at its exact size, for AddressSanitizer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/amd/object.h"
#include "kernels/gpu/portable/gemm_args.h"
#include "tests/hip/suites.h"

static char whole[1 << 20];
static size_t whole_size;

static void read_whole(void) {
    FILE *file = fopen(finish_object, "rb");
    ck_assert_ptr_nonnull(file);
    whole_size = fread(whole, 1, sizeof whole, file);
    ck_assert(feof(file));
    fclose(file);
}

static bool parses(size_t size) {
    char *copy = memcpy(malloc(size), whole, size);
    struct amd_kernels kernels = {0};
    struct error error;
    bool ok = amd_parse_object("x.hsaco", copy, size, &kernels, &error);
    if (!ok && (error.status != KILN_BAD_FILE || strstr(error.message, "x.hsaco: ") != error.message))
        ck_abort_msg("%s: %s", status_name(error.status), error.message);
    free(kernels.list);
    free(copy);
    return ok;
}

START_TEST(arguments_are_the_hosts_structs) {
    struct amd_kernels kernels = {0};
    struct error error;
    ck_assert_msg(amd_read_object(finish_object, &kernels, &error), "%s", error.message);
    ck_assert_uint_eq(kernels.count, 1);
    ck_assert_str_eq(kernels.list->name, "gemm_finish");
    ck_assert_str_eq(kernels.list->arch->name, finish_arch);
    ck_assert_uint_eq(kernels.list->threads, PORTABLE_THREADS);
    ck_assert_int_eq(kernels.list->argument_count, 2);
    ck_assert_uint_eq(kernels.list->arguments[0].size, sizeof(struct gate));
    ck_assert_uint_eq(kernels.list->arguments[1].size, sizeof(struct portable_gemm_args));
    free(kernels.list);
}
END_TEST

START_TEST(a_file_cut_short_is_refused) {
    ck_assert(parses(whole_size));
    for (size_t size = 1; size < whole_size; size += 7)
        ck_assert_msg(!parses(size), "%zu of %zu bytes", size, whole_size);
}
END_TEST

/* The headers and the metadata are at the two ends. */
START_TEST(any_damaged_byte_is_harmless_or_refused) {
    const size_t end_size = 2048;
    int refused = 0;
    for (size_t i = 0; i < 2 * end_size; i++) {
        char *byte = &whole[i < end_size ? i : whole_size - 1 - (i - end_size)];
        *byte ^= (char)0xff;
        refused += !parses(whole_size);
        *byte ^= (char)0xff;
    }
    ck_assert_int_gt(refused, 100);
}
END_TEST

TCase *object_tests(void) {
    TCase *tests = tcase_create("object");
    tcase_add_checked_fixture(tests, read_whole, NULL);
    tcase_add_test(tests, arguments_are_the_hosts_structs);
    tcase_add_test(tests, a_file_cut_short_is_refused);
    tcase_add_test(tests, any_damaged_byte_is_harmless_or_refused);
    return tests;
}
