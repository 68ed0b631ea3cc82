/* New rows keep a row's bits independent of its batch. */
#include "tests/tune/fixture.h"

#define LINEAR "linear x=%dx1024 w=1024x1024"
#define ONE_ROW "linear x=1x1024 w=1024x1024"

/* At the tuned size, at others that a row might reach, and beyond. */
static void assert_one_order(void) {
    static const int SIZES[][2] = {{1024, 1024}, {1000, 1024}, {1024, 1031},
                                   {1001, 600},  {900, 2000},  {4096, 4096}};
    for (int i = 0; i < COUNT(SIZES); i++) {
        int n = SIZES[i][0], k = SIZES[i][1];
        uint64_t alone = world.order(served("linear x=1x%d w=%dx%d", k, n, k));
        for (int m = 2; m <= 64; m++)
            ck_assert_msg(world.order(served("linear x=%dx%d w=%dx%d", m, k, n, k)) == alone,
                          "M %d, N %d, K %d", m, n, k);
        ck_assert_uint_eq(world.order(served("gemm a=4x2x%d b=4x%dx%d trans_b=t", k, n, k)), alone);
    }
}

static uint64_t by_splits(struct run run) {
    return (uint64_t)knob_of(run, "splits");
}

static double splits_tempt_few_rows(struct run run) {
    return (knob_of(run, "splits") == 1 ? 10 : key_of(run, "m") <= 32 ? 5 : 11) * MICROSECOND;
}

START_TEST(a_faster_order_is_refused_if_a_sibling_loses) {
    world.seconds = splits_tempt_few_rows;
    world.order = by_splits;
    measure(ONE_ROW);
    decide();
    assert_has(read_file(STORE), "splits=2");
    ck_assert_int_eq(new_rows(), 0);
}
END_TEST

START_TEST(the_same_times_make_rows_if_the_order_is_the_same) {
    world.seconds = splits_tempt_few_rows;
    measure(ONE_ROW);
    decide();
    ck_assert_int_eq(knob_of(served(LINEAR, 32), "splits"), 2);
    ck_assert_int_eq(knob_of(served(LINEAR, 33), "splits"), 1);
}
END_TEST

static double flat_for_few_rows(struct run run) {
    const char *winner = key_of(run, "m") <= 8 ? "flat" : "tall";
    return (is_variant(run, winner) ? 8 : 10) * (knob_of(run, "splits") == 2 ? 0.8 : 1) * MICROSECOND;
}

START_TEST(a_whole_group_changes_its_order_together) {
    world.seconds = flat_for_few_rows;
    world.order = by_splits;
    measure(ONE_ROW);
    decide();
    assert_served("flat splits=2", LINEAR, 5);
    assert_served("tall splits=2", LINEAR, 9);
    assert_served("tall splits=2", "linear x=64x1500 w=1000x1500");
    assert_served("old", LINEAR, 65);
    assert_one_order();
}
END_TEST

static uint64_t alike_only_at_powers_of_two(struct run run) {
    return by_splits(run) + (is_variant(run, "flat") && key_of(run, "k") % 1024 ? 10 : 0);
}

START_TEST(rungs_that_agree_only_at_the_tuned_size_stay_there) {
    world.seconds = flat_for_few_rows;
    world.order = alike_only_at_powers_of_two;
    measure(ONE_ROW);
    decide();
    assert_served("flat splits=2", LINEAR, 1);
    assert_one_order();
}
END_TEST

static enum outcome tall_needs_an_even_k(struct run run) {
    return is_variant(run, "tall") && key_of(run, "k") % 2 ? OUTCOME_UNFIT : OUTCOME_PASSED;
}

START_TEST(a_last_rung_must_fit_wherever_the_others_do) {
    world.seconds = flat_for_few_rows;
    world.order = by_splits;
    world.outcome = tall_needs_an_even_k;
    measure(ONE_ROW);
    decide();
    assert_served("flat splits=2", LINEAR, 1);
    assert_one_order();
}
END_TEST

static uint64_t splits_by_the_batch(struct run run) {
    return knob_of(run, "splits") == 2 && key_of(run, "m") <= 16;
}

START_TEST(a_setting_whose_own_order_follows_the_batch_is_refused) {
    world.seconds = flat_for_few_rows;
    world.order = splits_by_the_batch;
    measure(ONE_ROW);
    decide();
    assert_served("flat", LINEAR, 1);
    assert_one_order();
}
END_TEST

static double splits_for_many_rows(struct run run) {
    return (knob_of(run, "splits") == 1 ? 10 : key_of(run, "m") > 64 ? 5 : 20) * MICROSECOND;
}

START_TEST(a_row_for_larger_batches_stops_above_the_small_ones) {
    world.seconds = splits_for_many_rows;
    world.order = by_splits;
    measure("linear x=70x1024 w=1024x1024");
    decide();
    ck_assert_int_eq(knob_of(served(LINEAR, 65), "splits"), 2);
    assert_one_order();
}
END_TEST

#define ATTENTION "attention q=%dx%dx8x64 k=%dx512x2x64 v=%dx512x2x64"

static double long_chunks_for_decoding(struct run run) {
    return (knob_of(run, "chunk") == 256 ? 10 : key_of(run, "queries") <= 8 ? 5 : 11) * MICROSECOND;
}

/* Here the bits are equal on every cell, as they are when the keys are too few to be split. */
START_TEST(decoding_cannot_leave_a_prefills_order) {
    world.seconds = long_chunks_for_decoding;
    measure("attention q=4x1x8x64 k=4x512x2x64 v=4x512x2x64");
    decide();
    assert_served("flash", ATTENTION, 4, 1, 4, 4);
    assert_has(read_file(STORE), "q=1x256x8x64");
}
END_TEST

void add_bit_tests(TCase *tests) {
    tcase_add_test(tests, a_faster_order_is_refused_if_a_sibling_loses);
    tcase_add_test(tests, the_same_times_make_rows_if_the_order_is_the_same);
    tcase_add_test(tests, a_whole_group_changes_its_order_together);
    tcase_add_test(tests, rungs_that_agree_only_at_the_tuned_size_stay_there);
    tcase_add_test(tests, a_last_rung_must_fit_wherever_the_others_do);
    tcase_add_test(tests, a_setting_whose_own_order_follows_the_batch_is_refused);
    tcase_add_test(tests, a_row_for_larger_batches_stops_above_the_small_ones);
    tcase_add_test(tests, decoding_cannot_leave_a_prefills_order);
}
