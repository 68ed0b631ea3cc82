/* Loading tables and selecting from them, with no device. Single quotes here stand for JSON's double ones. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/table/locate.h"
#include "kernels/table/select.h"
#include "tests/unit/support.h"

static bool fits_even_k(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why) {
    (void)knobs;
    return !variant->detail || ((const struct gemm_problem *)problem)->k % 2 == 0 ||
           fail(why, KILN_BAD_VARIANT, "odd");
}

static const struct variant FAST = {"fast", &gemm_family, .knobs = {{"stages", 2, 1, 8}},
                                    .detail = "needs an even K", .fits = fits_even_k};
static const struct variant PLAIN = {"plain", &gemm_family, .fits = fits_even_k};
static const struct variant *const VARIANTS[] = {&FAST, &PLAIN};
static const struct device DEVICE = {.info.arch = "mock", .variants = VARIANTS, .variant_count = 2};

static struct table table;
static char noticed[ERROR_MESSAGE_SIZE];

static void notice(const char *message) {
    snprintf(noticed, sizeof noticed, "%s", message);
}

static bool parse(const char *text, struct error *error) {
    char json[2048];
    snprintf(json, sizeof json, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return table_parse(&table, "t.json", json, strlen(json), &DEVICE, notice, error);
}

static void forget_table(void) {
    table_free(&table);
}

#define TABLE(rows) "{'format': 1, 'arch': 'mock', 'rows': [" rows "]}"
#define ROW(variant, rest) "{'kernel': 'gemm', 'source': 'derived', 'variant': '" variant "'" rest "}"
#define SECOND(row) TABLE(ROW("plain", "") "," row)
#define WHEN(keys) SECOND(ROW("fast", ", 'when': {" keys "}"))

static const char *const BAD[][2] = {
    {"", "t.json: line 1"},
    {"{'format': 1,\n 'arch': }", "t.json: line 2, column 10"},
    {"// mine\n{}", "t.json: line 1, column 1: not valid JSON"},
    {"{'note': '\\u0000'}", "a string holds \\u0000"},
    {"[]", "must be an object whose \"format\" is the integer 1"},
    {"{'format': '1'}", "must be an object whose \"format\" is the integer 1"},
    {"{'format': 2, 'novelty': 0}", "format 2 is newer than this kiln, which reads format 1"},
    {"{'format': 1, 'rows': []}", "\"arch\" is missing"},
    {"{'format': 1, 'arch': 'x', 'rows': {}}", "\"rows\" must be a list"},
    {"{'format': 1, 'arch': 'x', 'Rows': []}", "unknown field \"Rows\""},
    {SECOND("3"), "t.json: row 2: a row must be an object"},
    {SECOND("{'kernel': 'conv'}"), "row 2: unknown kernel \"conv\"; the kernels are gemm"},
    {SECOND("{'kernel': 'gemm', 'variant': 'fast'}"), "row 2: \"source\" is missing"},
    {SECOND("{'kernel': 'gemm', 'variant': 'fast', 'source': 'guessed'}"), "must be measured or derived"},
    {SECOND("{'kernel': 'gemm', 'variant': 'fast', 'source': 'measured'}"), "\"measured_on\" is missing"},
    {SECOND(ROW("fast", ", 'wen': {}")), "row 2: unknown field \"wen\""},
    {SECOND(ROW("fast", ", 'when': []")), "\"when\" must be an object"},
    {SECOND(ROW("fast", ", 'launch': {'stages': 9}")),
     "row 2: launch parameter stages of fast is 9 but must be from 1 to 8"},
    {SECOND(ROW("fast", ", 'launch': {'stages': 4294967298}")), "is 4294967298"},
    {SECOND(ROW("fast", ", 'launch': {'stages': '2'}")), "must be an integer"},
    {SECOND(ROW("fast", ", 'launch': {'warps': 2}")),
     "fast has no launch parameter \"warps\"; it has stages"},
    {SECOND(ROW("absent", ", 'when': {'size': [1, 2]}")),
     "row 2: unknown key \"size\"; the keys of gemm are dtype,"},
    {WHEN("'m': [1, 2], 'm': [3, 4]"), "duplicate object key"},
    {WHEN("'m': 4"), "\"m\" must be [lowest, highest]"},
    {WHEN("'m': [1.5, 4]"), "\"m\" must be [lowest, highest]"},
    {WHEN("'m': [-1, 4]"), "\"m\" must be [lowest, highest]"},
    {WHEN("'m': [5, 4]"), "\"m\" is [5, 4], which is empty"},
    {WHEN("'dtype': []"), "\"dtype\" must be a list of one or more of f16, bf16, f32"},
    {WHEN("'layout': ['nx']"), "\"layout\" has \"nx\", which is not one of nn, nt"},
};

START_TEST(a_bad_table_is_refused_with_file_row_and_cause) {
    struct error error;
    assert_error(parse(BAD[_i][0], &error), &error, KILN_BAD_FILE, BAD[_i][1]);
}
END_TEST

START_TEST(files_from_windows_load_or_say_why_not) {
    struct error error;
    ck_assert(parse("\xef\xbb\xbf\r\n" WHEN("\r\n'dtype': ['BF16']\r\n") "\r\n", &error));
    ck_assert(parse(TABLE("{'kernel': 'GEMM', 'variant': 'Fast', 'source': 'Derived'}"), &error));
    ck_assert_uint_eq(table.row_count, 3);
    assert_error(table_parse(&table, "t.json", "\xff\xfe{\0}\0", 6, &DEVICE, NULL, &error), &error,
                 KILN_BAD_FILE, "UTF-16");
}
END_TEST

START_TEST(a_variant_that_the_device_lacks_is_passed_over) {
    struct error error;
    ck_assert(parse(SECOND(ROW("absent", ", 'launch': {'any': 1}")), &error));
    ck_assert_uint_eq(table.row_count, 1);
    ck_assert_ptr_nonnull(strstr(noticed, "t.json: row 2 is passed over, as mock has no variant \"absent\""));
}
END_TEST

static void load_rows(void) {
    static const char *const TEXTS[] = {
        TABLE(ROW("fast",
                  ", 'when': {'rows': [2, 64], 'k': [16, null], 'layout': ['nt']}, 'launch': {'stages': 4}")),
        TABLE(ROW("fast", ", 'when': {'n': [null, 3]}, 'launch': {'stages': 4}")),
        TABLE(ROW("fast", ", 'when': {'dtype': ['f16', 'bf16']}, 'launch': {'stages': 3}")),
        TABLE(ROW("plain", "")),
    };
    struct error error;
    for (int i = 0; i < COUNT(TEXTS); i++)
        ck_assert(parse(TEXTS[i], &error));
}

static const struct {
    const char *words;
    int row, stages;
} CHOICES[] = {
    {"linear x=f16[2,16] w=f16[8,16]", 0, 4}, {"linear x=f16[64,9000] w=f16[8,9000]", 0, 4},
    {"linear x=f16[1,16] w=f16[8,16]", 2, 3}, {"linear x=f16[65,16] w=f16[8,16]", 2, 3},
    {"linear x=f16[2,14] w=f16[8,14]", 2, 3}, {"gemm a=bf16[2,16] b=bf16[16,8]", 2, 3},
    {"linear x=f32[1,16] w=f32[3,16]", 1, 4}, {"linear x=f32[1,16] w=f32[4,16]", 3, 2},
    {"linear x=f16[2,17] w=f16[8,17]", 3, 2},
};

START_TEST(the_first_row_that_matches_and_fits_wins) {
    load_rows();
    struct gemm_problem problem = lowered(CHOICES[_i].words);
    ck_assert_ptr_eq(select_row(&table, &gemm_family, &problem, (bool[]){false, false}),
                     &table.rows[CHOICES[_i].row]);
    ck_assert_ptr_eq(select_row(&table, &gemm_family, &problem, (bool[]){true, false}), &table.rows[3]);
    ck_assert_ptr_null(select_row(&table, &gemm_family, &problem, (bool[]){true, true}));
    ck_assert_int_eq(select_knobs(&table, &FAST, &problem).values[0], CHOICES[_i].stages);
}
END_TEST

START_TEST(default_rows_and_distinct_settings_are_known) {
    load_rows();
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(table.rows[i].is_default, i >= 2);
    int digits = 0;
    struct knob_values knobs;
    for (size_t cursor = 0; select_next_setting(&table, &FAST, &cursor, &knobs);)
        digits = digits * 10 + knobs.values[0];
    ck_assert_int_eq(digits, 243);
}
END_TEST

START_TEST(only_the_last_table_of_a_chain_must_exist) {
    struct data_dirs dirs;
    struct error error;
    ck_assert(locate_data(&dirs, &error));
    struct device device = {.info.tables = {"absent", "cpu"}};
    ck_assert(table_load(&table, dirs.tables, &device, notice, &error));
    ck_assert_ptr_nonnull(strstr(noticed, "is passed over"));
    device = (struct device){.info.tables = {"cpu", "absent"}};
    assert_error(table_load(&table, dirs.tables, &device, NULL, &error), &error, KILN_BAD_FILE,
                 "absent.json: No such file");
}
END_TEST

static const struct {
    bool is_the_systems;
    const char *config_home, *home, *folder;
} SITES[] = {
    {false, "/settings", "/tmp", "/settings/kiln/tables"},
    {false, "relative", "/tmp", "/tmp/.config/kiln/tables"},
    {false, "", "/tmp", "/tmp/.config/kiln/tables"},
    {false, "", "/nonexistent", "/etc/kiln/tables"},
    {true, "/settings", "/tmp", "/etc/kiln/tables"},
};

START_TEST(a_users_site_tables_are_in_an_absolute_config_folder_or_their_home) {
    const uid_t self = geteuid(), nobody = 65534;
    char folder[PATH_MAX];
    setenv("XDG_CONFIG_HOME", SITES[_i].config_home, true);
    setenv("HOME", SITES[_i].home, true);
    if (self == 0) {
        locate_site_tables(false, folder, sizeof folder);
        ck_assert_str_eq(folder, "/etc/kiln/tables");
        ck_assert_int_eq(seteuid(nobody), 0);
    }
    locate_site_tables(SITES[_i].is_the_systems, folder, sizeof folder);
    ck_assert_int_eq(seteuid(self), 0);
    ck_assert_str_eq(folder, SITES[_i].folder);
}
END_TEST

void add_table_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, NULL, forget_table);
    tcase_add_loop_test(tests, a_bad_table_is_refused_with_file_row_and_cause, 0, COUNT(BAD));
    tcase_add_test(tests, files_from_windows_load_or_say_why_not);
    tcase_add_test(tests, a_variant_that_the_device_lacks_is_passed_over);
    tcase_add_loop_test(tests, the_first_row_that_matches_and_fits_wins, 0, COUNT(CHOICES));
    tcase_add_test(tests, default_rows_and_distinct_settings_are_known);
    tcase_add_test(tests, only_the_last_table_of_a_chain_must_exist);
    tcase_add_loop_test(tests, a_users_site_tables_are_in_an_absolute_config_folder_or_their_home, 0,
                        COUNT(SITES));
}
