/* The tables that are written. */
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>

#include "kernels/tune/emit.h"
#include "tests/tune/fixture.h"

#define ONE_CELL "linear x=512x1024 w=1024x1024"

static double tall_when_large(struct run run) {
    return (is_variant(run, key_of(run, "m") >= 512 ? "tall" : "old") || knob_of(run, "chunk") == 512 ? 5
                                                                                                      : 10) *
           MICROSECOND;
}

START_TEST(rows_are_kept_marked_or_dropped) {
    world.seconds = tall_when_large;
    start_with("{'kernel': 'gemm', 'when': {'dtype': ['f32']}, 'variant': 'flat', 'resources': {'lds': 8, "
               "'occupancy': 2},"
               " 'source': 'derived', 'note': 'Unreached.'},"
               "{'kernel': 'gemm', 'when': {'dtype': ['f32'], 'k': [1, 9]}, 'variant': 'flat', 'source': "
               "'derived', 'note': 'Dead.'},"
               "{'kernel': 'gemm', 'when': {'dtype': ['f32']}, 'variant': 'old', 'source': 'derived', "
               "'note': 'A fallback.'},"
               "{'kernel': 'gemm', 'variant': 'unbuilt', 'source': 'derived'},"
               "{'kernel': 'gemm', 'when': {'m': [65, 128]}, 'variant': 'old', 'source': 'derived'}");
    measure("linear x={128,512}x1024 w=1024x1024");
    const char *text = decide();
    assert_has(
        text,
        "{\n  \"format\": 1,\n  \"arch\": \"toy\",\n  \"note\": \"A toy.\",\n  \"rows\": [\n    {\"kernel\"");
    assert_has(text, "\"variant\": \"tall\", \"source\": \"measured\", \"measured_on\": \"Toy\"},\n");
    assert_has(text, "\"resources\": {\"lds\": 8, \"occupancy\": 2}, \"source\": \"derived\", \"note\": "
                     "\"Unreached.\"},\n");
    assert_has(
        text,
        "{\"m\": [65, 128]}, \"variant\": \"old\", \"source\": \"measured\", \"measured_on\": \"Toy\"}\n");
    assert_has(text, "A fallback.");
    assert_has(text, "unbuilt");
    assert_lacks(text, "Dead.");
}
END_TEST

static double flat_now(struct run run) {
    return (is_variant(run, "flat") ? 5 : 10) * MICROSECOND;
}

START_TEST(tuning_again_replaces_a_row) {
    world.seconds = tall_when_large;
    measure(ONE_CELL);
    write_file("toy.json", decide());
    remove(STORE);
    world.seconds = flat_now;
    measure(NULL);
    assert_lacks(decide(), "tall");
    assert_served("flat", ONE_CELL);
}
END_TEST

static void apply(void) {
    struct error error;
    ck_assert_msg(emit_file("etc/site/toy.json", decide_for("etc/site"), &error), "%s", error.message);
}

START_TEST(tuning_one_family_keeps_the_site_rows_of_others) {
    static const char DECODE[] = "attention q=1x1x8x64 k=1x512x2x64 v=1x512x2x64";
    world.seconds = tall_when_large;
    tuning.site_dir = "etc/site";
    measure(ONE_CELL);
    measure(DECODE);
    apply();
    assert_served("tall", ONE_CELL);
    remove(STORE);
    world.seconds = flat_now;
    for (int i = 0; FAMILIES[i]; i++)
        if (FAMILIES[i] == &gemm_family)
            index_set_add(&tuning.families, i);
    measure(NULL);
    assert_lacks(read_file(STORE), "q=1x1x8x64");
    apply();
    assert_served("flat", ONE_CELL);
    assert_served("flash chunk=512", DECODE);
}
END_TEST

START_TEST(a_write_that_fails_leaves_the_old_table) {
    struct error error;
    struct rlimit limit;
    char text[100000];
    memset(text, ' ', sizeof text - 1);
    text[sizeof text - 1] = '\0';
    write_file("table", "old");
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof text / 2, limit.rlim_max});
    bool written = emit_file("table", text, &error);
    setrlimit(RLIMIT_FSIZE, &limit);
    ck_assert(!written);
    assert_has(error.message, "cannot write table: File too large");
    ck_assert_str_eq(read_file("table"), "old");
    glob_t leftovers;
    ck_assert_int_eq(glob("table?*", 0, NULL, &leftovers), GLOB_NOMATCH);
    ck_assert(!emit_file(".", text, &error));
    assert_has(error.message, "not a plain file");
}
END_TEST

void add_file_tests(TCase *tests) {
    tcase_add_test(tests, rows_are_kept_marked_or_dropped);
    tcase_add_test(tests, tuning_again_replaces_a_row);
    tcase_add_test(tests, tuning_one_family_keeps_the_site_rows_of_others);
    tcase_add_test(tests, a_write_that_fails_leaves_the_old_table);
}
