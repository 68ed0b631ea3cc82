/* The census of shapes stays bounded, and keeps those that matter. */
#include <stdio.h>
#include <string.h>

#include "kernels/measure/cell.h"
#include "server/census.h"
#include "tests/server/cases.h"

static struct census census;

static void add(struct tally *tally, int rows) {
    static struct cell cell;
    char text[64];
    struct error error;
    snprintf(text, sizeof text, "linear x=%dx4096@bf16 w=4096x4096@bf16", rows);
    assert_passes(cell_parse(text, &cell, &error));
    tally_add(tally, &census, &cell.call);
}

static void run_once(int rows, double ns) {
    struct tally tally = {0};
    add(&tally, rows);
    tally_spend(&tally, ns, true);
    tally_clear(&tally);
}

struct reading {
    size_t count;
    struct census_line first;
};

static void read_first(void *reading, const struct census_line *lines, size_t count) {
    *(struct reading *)reading = (struct reading){count, lines[0]};
}

START_TEST(a_flood_of_shapes_does_not_push_out_a_heavy_one) {
    struct reading reading;
    census_open(&census);
    run_once(1, 1e9);
    for (int rows = 2; rows < 3 * CENSUS_SHAPES; rows++)
        run_once(rows, 1e3);
    ck_assert(census_read(&census, read_first, &reading));
    ck_assert_uint_eq(reading.count, CENSUS_SHAPES);
    ck_assert_ptr_nonnull(strstr(reading.first.cell, "x=1x4096"));
    census_close(&census);
}
END_TEST

START_TEST(calls_that_run_together_share_their_time_by_cost) {
    struct tally tally = {0};
    struct reading reading;
    census_open(&census);
    add(&tally, 1);
    add(&tally, 8192);
    add(&tally, 8192);
    tally_spend(&tally, 4e8, false);
    tally_spend(&tally, 6e8, true);
    ck_assert(census_read(&census, read_first, &reading));
    ck_assert_uint_eq(reading.count, 2);
    ck_assert_uint_eq(reading.first.calls, 2);
    ck_assert(reading.first.ns > 0.97e9 && reading.first.ns < 1e9);
    tally_clear(&tally);
    census_close(&census);
}
END_TEST

TCase *census_tests(void) {
    TCase *tests = tcase_create("census");
    tcase_add_test(tests, a_flood_of_shapes_does_not_push_out_a_heavy_one);
    tcase_add_test(tests, calls_that_run_together_share_their_time_by_cost);
    return tests;
}
