/* Which rows are made, and how far they reach. */
#include "tests/tune/fixture.h"

#define LINEAR "linear x=%dx1024 w=1024x1024"
#define FIVE_CELLS "linear x={256,512,1024,2048,4096}x1024 w=1024x1024"

static double flat_then_tall(struct run run) {
    const char *winner = key_of(run, "m") <= 1024 ? "flat" : "tall";
    return (is_variant(run, winner) ? 8 : is_variant(run, "old") ? 10 : 12) * MICROSECOND;
}

START_TEST(cells_that_want_different_winners_get_different_rows) {
    world.seconds = flat_then_tall;
    measure(FIVE_CELLS);
    decide();
    ck_assert_int_eq(new_rows(), 2);
    assert_served("flat", LINEAR, 256);
    assert_served("flat", LINEAR, 700);
    assert_served("tall", LINEAR, 3000);
    assert_served("tall", "linear x=4096x1500@f16 w=1000x1500");
    assert_has(report(), "1.25x  linear x=256x1024");
}
END_TEST

START_TEST(rows_stay_near_what_was_measured) {
    world.seconds = flat_then_tall;
    measure(FIVE_CELLS);
    decide();
    assert_served("old", LINEAR, 64);
    assert_served("old", LINEAR, 16384);
    assert_served("old", "linear x=512x1024 w=8192x1024");
    assert_served("old", "linear x=512x64 w=1024x64");
    assert_served("old", "linear x=512x1024@f32 w=1024x1024");
    assert_served("old", "linear x=512x1024 w=1024x1024 trans_w=n");
}
END_TEST

static double tall_but_in_the_middle(struct run run) {
    return (!is_variant(run, "tall") ? 10 : key_of(run, "m") == 1024 ? 10.5 : 5) * MICROSECOND;
}

START_TEST(a_win_never_covers_a_cell_that_loses_over_the_limit) {
    world.seconds = tall_but_in_the_middle;
    measure("linear x={512,1024,2048}x1024 w=1024x1024");
    decide();
    assert_served("tall", LINEAR, 512);
    assert_served("old", LINEAR, 1024);
    assert_served("tall", LINEAR, 2048);
}
END_TEST

START_TEST(noise_makes_no_row) {
    world.seconds = all_alike;
    world.noise = 0.03;
    measure(FIVE_CELLS);
    decide();
    ck_assert_int_eq(new_rows(), 0);
}
END_TEST

static double tall_with_knobs(struct run run) {
    double knobs = (knob_of(run, "splits") == 2 ? 0.9 : 1) * (knob_of(run, "lead") == 8 ? 0.9 : 1);
    return (is_variant(run, "tall") ? 8 * knobs : is_variant(run, "flat") ? 9 : 10) * MICROSECOND;
}

START_TEST(knobs_are_found_one_after_another) {
    world.seconds = tall_with_knobs;
    measure("linear x=512x1024 w=1024x1024");
    decide();
    assert_served("tall splits=2 lead=8", LINEAR, 512);
}
END_TEST

START_TEST(a_held_knob_keeps_its_value_and_stays_held) {
    world.seconds = tall_with_knobs;
    start_with("{'kernel': 'gemm', 'variant': 'old', 'launch': {'lead': 24}, 'hold': ['lead'], 'source': "
               "'derived'}");
    measure("linear x=512x1024 w=1024x1024");
    assert_has(decide(), "\"launch\": {\"splits\": 2, \"lead\": 24}, \"hold\": [\"lead\"]");
    assert_served("tall splits=2 lead=24", LINEAR, 512);
}
END_TEST

START_TEST(a_starting_row_that_no_cell_reached_keeps_its_ground) {
    world.seconds = tall_always;
    start_with("{'kernel': 'gemm', 'when': {'m': [600, 700]}, 'variant': 'flat', 'source': 'derived'}");
    measure("linear x={512,1024}x1024 w=1024x1024");
    decide();
    assert_served("tall", LINEAR, 512);
    assert_served("flat", LINEAR, 650);
    assert_served("flat", LINEAR, 700);
    assert_served("tall", LINEAR, 1024);
}
END_TEST

/* A size of 0 is a probe's. */
static const int WRONG_AT[] = {512, 0};
static int wrong_at;

static enum outcome tall_is_wrong_once(struct run run) {
    return is_variant(run, "tall") && key_of(run, "m") == wrong_at ? OUTCOME_WRONG : OUTCOME_PASSED;
}

START_TEST(a_setting_that_is_wrong_anywhere_gets_no_row) {
    wrong_at = WRONG_AT[_i];
    world.seconds = tall_always;
    world.outcome = tall_is_wrong_once;
    measure("linear x=512x1024 w=1024x1024");
    assert_lacks(decide(), "tall");
    assert_served("flat", LINEAR, 512);
    assert_has(report(), "Left out as wrong: tall");
    ck_assert_int_eq(world.tally->unchecked_runs, 0);
}
END_TEST

static enum outcome old_is_wrong_once(struct run run) {
    return is_variant(run, "old") && key_of(run, "m") == 1024 ? OUTCOME_WRONG : OUTCOME_PASSED;
}

START_TEST(a_failed_row_is_no_baseline) {
    world.seconds = tall_always;
    world.outcome = old_is_wrong_once;
    measure("linear x={512,1024,2048}x1024 w=1024x1024");
    decide();
    assert_served("tall", LINEAR, 512);
    assert_served("old", LINEAR, 1024);
    assert_served("tall", LINEAR, 2048);
    assert_has(report(), "no baseline: old is wrong");
    ck_assert_int_eq(world.tally->unchecked_runs, 0);
}
END_TEST

#define CACHES "k_cache=64x64x2x64 v_cache=64x64x2x64 block_table=4x16@i32 kv_lens=4@i32 "
#define DECODE "paged_attention q=4x8x64 " CACHES "q_offsets=5@i32"
#define MIXED "paged_attention q=83x8x64 " CACHES "q_offsets=[0,+1*3,+80]"

static double long_chunks_but_for_a_mix(struct run run) {
    return (knob_of(run, "chunk") == 256 ? 10 : key_of(run, "queries") == 21 ? 10.4 : 7) * MICROSECOND;
}

START_TEST(a_mixed_batch_has_a_say_and_the_limit_can_change_later) {
    world.seconds = long_chunks_but_for_a_mix;
    tuning.loss_limit = 0.05;
    measure(DECODE);
    measure(MIXED);
    decide();
    assert_served("flash chunk=512", DECODE);
    assert_served("flash chunk=512", MIXED);
    tuning.loss_limit = 0.02;
    decide();
    assert_served("flash", DECODE);
    assert_served("flash", MIXED);
}
END_TEST

void add_row_tests(TCase *tests) {
    tcase_add_test(tests, cells_that_want_different_winners_get_different_rows);
    tcase_add_test(tests, rows_stay_near_what_was_measured);
    tcase_add_test(tests, a_win_never_covers_a_cell_that_loses_over_the_limit);
    tcase_add_test(tests, noise_makes_no_row);
    tcase_add_test(tests, knobs_are_found_one_after_another);
    tcase_add_test(tests, a_held_knob_keeps_its_value_and_stays_held);
    tcase_add_test(tests, a_starting_row_that_no_cell_reached_keeps_its_ground);
    tcase_add_loop_test(tests, a_setting_that_is_wrong_anywhere_gets_no_row, 0, COUNT(WRONG_AT));
    tcase_add_test(tests, a_failed_row_is_no_baseline);
    tcase_add_test(tests, a_mixed_batch_has_a_say_and_the_limit_can_change_later);
}
