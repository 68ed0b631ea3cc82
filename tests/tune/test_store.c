/* Tuning that is cut short, goes on, or meets a damaged store. */
#include <signal.h>
#include <unistd.h>

#include "tests/tune/fixture.h"

#define LINEAR "linear x=%dx1024 w=1024x1024"
#define ONE_CELL "linear x=512x1024 w=1024x1024"
#define CELLS "linear x={256,512,1024,2048}x1024 w=1024x1024"

static enum outcome tall_aborts(struct run run) {
    if (is_variant(run, "tall"))
        raise(SIGKILL);
    return OUTCOME_PASSED;
}

static enum outcome tall_loses_the_device(struct run run) {
    return is_variant(run, "tall") ? OUTCOME_CRASHED : OUTCOME_PASSED;
}

START_TEST(a_crash_is_recorded_and_the_rest_goes_on) {
    world.seconds = tall_always;
    world.outcome = _i ? tall_aborts : tall_loses_the_device;
    measure(CELLS);
    world.outcome = NULL;
    decide();
    assert_served("flat", LINEAR, 256);
    assert_served("flat", LINEAR, 2048);
    assert_has(report(), "Left out as crashed: tall, on linear");
}
END_TEST

static enum outcome tall_hangs(struct run run) {
    while (is_variant(run, "tall") && knob_of(run, "splits") == 1 && knob_of(run, "lead") == 0)
        pause();
    return OUTCOME_PASSED;
}

START_TEST(a_hang_is_ended_and_recorded) {
    world.seconds = tall_always;
    world.outcome = tall_hangs;
    tuning.silence_limit = 1;
    measure(ONE_CELL);
    decide();
    assert_has(report(), "it hung for 1 s");
}
END_TEST

static enum outcome interrupt_until_killed(struct run run) {
    while (is_variant(run, "tall") && world.tally->matches > 3) {
        kill(getppid(), SIGINT);
        usleep(10000);
    }
    return OUTCOME_PASSED;
}

START_TEST(an_interruption_loses_nothing_and_blames_nobody) {
    signal(SIGINT, SIG_DFL);
    world.seconds = tall_always;
    measure(CELLS);
    int checks = world.tally->checks;
    *world.tally = (struct tally){0};
    remove(STORE);

    world.outcome = interrupt_until_killed;
    ck_assert_int_eq(measure(NULL), SIGINT);
    ck_assert_int_lt(world.tally->checks, checks);
    world.outcome = NULL;
    cell_set_free(&tuning.cells);
    ck_assert_int_eq(measure(NULL), 0);
    ck_assert_int_le(world.tally->checks, checks + 1);
    decide();
    assert_served("tall", LINEAR, 256);
    assert_served("tall", LINEAR, 2048);
    assert_lacks(report(), "Left out");
}
END_TEST

START_TEST(a_finished_store_needs_no_more_timing) {
    world.seconds = tall_always;
    measure(CELLS);
    int matches = world.tally->matches;
    measure(NULL);
    ck_assert_int_eq(world.tally->matches, matches);
}
END_TEST

START_TEST(a_budget_ends_it_with_rows_for_what_matters_most) {
    double priorities[40] = {[23] = 1};
    world.seconds = tall_always;
    tuning.budget = 0.5;
    tuning.priorities = priorities;
    measure("linear x={128,256,512,1024,2048}xK w=NxK N={256,1024,4096,16384} K={1024,8192}");
    ck_assert_double_lt(world.tally->clock, 0.6);
    decide();
    assert_served("tall", "%s", tuning.cells.texts[23]);
    assert_has(report(), "not timed");
}
END_TEST

static void append(const char *path, const char *text) {
    FILE *file = fopen(path, "a");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

START_TEST(damaged_lines_are_passed_over) {
    world.seconds = tall_always;
    measure(ONE_CELL);
    append(STORE,
           "\r\n\r\n[1]\n{\"is\":\"match\",\"step\":\"1\"}\n{\"is\":\"news\"}\n{\"is\":\"match\",\"sec");
    measure("linear x=512x8192 w=8192x8192");
    decide();
    assert_served("tall", LINEAR, 512);
    assert_served("tall", "linear x=512x8192 w=8192x8192");
    assert_has(report(), "as damaged or out of date: 3\n");
}
END_TEST

/* As after a power cut. */
START_TEST(an_attempt_with_no_end_is_not_repeated) {
    world.seconds = tall_always;
    measure(ONE_CELL);
    const char *text = read_file(STORE), *attempt = strstr(text, "[\"tall\"]}");
    ck_assert(attempt && truncate(STORE, strchr(attempt, '\n') - text) == 0);
    measure(NULL);
    decide();
    assert_has(report(), "Left out as crashed: tall, on linear");
    ck_assert_str_ne(setting_text(served(LINEAR, 512).setting).text, "tall");
}
END_TEST

START_TEST(stores_of_machines_of_different_speeds_merge) {
    world.seconds = tall_always;
    measure(ONE_CELL);
    rename(STORE, "first");
    world.pace = 3;
    measure("linear x=1024x1024 w=1024x1024");
    append(STORE, read_file("first"));
    decide();
    assert_has(report(), "2.00x  linear x=512x1024");
    assert_has(report(), "2.00x  linear x=1024x1024");
    ck_assert_int_eq(new_rows(), 1);
}
END_TEST

/* On the store's first step. */
static void append_match(const char *settings, const char *seconds) {
    static const char FIELD[] = "\"step\":\"";
    char line[256];
    snprintf(line, sizeof line, "\n{\"is\":\"match\",%s%.16s\",\"settings\":[%s],\"seconds\":[%s]}", FIELD,
             strstr(read_file(STORE), FIELD) + strlen(FIELD), settings, seconds);
    append(STORE, line);
}

/* Against `old` alone, the match in which it was throttled would make `flat` the winner. */
START_TEST(settings_far_ahead_are_ranked_against_each_other) {
    world.seconds = tall_always;
    measure(ONE_CELL);
    for (int i = 0; i < 9; i++)
        append_match("\"old\",\"tall\"", "[10,10,10,10,10,10,10],[5,5,5,5,5,5,5]");
    append_match("\"old\",\"tall\",\"flat\"", "[20,20,20,20,20,20,20],[5,5,5,5,5,5,5],[6,6,6,6,6,6,6]");
    decide();
    assert_served("tall", ONE_CELL);
}
END_TEST

/* Another program's time slices fall on the current row in most rounds. */
START_TEST(disturbed_rounds_make_no_winner) {
    world.seconds = all_alike;
    measure(ONE_CELL);
    for (int i = 0; i < 3; i++)
        append_match("\"old\",\"tall\"", "[1,20,20,20,1,20,20],[1,1,1,1,1,1,1]");
    decide();
    assert_lacks(report(), "damaged");
    ck_assert_int_eq(new_rows(), 0);
}
END_TEST

static void assert_refused(const char *part) {
    struct evidence evidence;
    struct error error;
    evidence_init(&evidence);
    ck_assert(!store_read(STORE, &evidence, &error));
    assert_has(error.message, part);
    evidence_free(&evidence);
}

START_TEST(other_devices_formats_and_files_are_refused) {
    world.seconds = tall_always;
    measure(ONE_CELL);
    rename(STORE, "first");
    world.name = "Other";
    measure(NULL);
    append(STORE, read_file("first"));
    assert_refused("samples of Toy (toy) cannot join those of Other (toy)");
    write_file(STORE, "{'is': 'run', 'format': 2}");
    assert_refused("store: line 1: it has format 2");
    write_file(STORE, "some notes\n");
    assert_refused("is not a store");
}
END_TEST

START_TEST(one_tuner_writes_at_a_time) {
    struct store first, second;
    struct error error;
    ck_assert(store_open(&first, STORE, &error) && !store_open(&second, STORE, &error));
    assert_has(error.message, "another `kiln tune`");
    store_close(&first);
}
END_TEST

void add_store_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_crash_is_recorded_and_the_rest_goes_on, 0, 2);
    tcase_add_test(tests, a_hang_is_ended_and_recorded);
    tcase_add_test(tests, an_interruption_loses_nothing_and_blames_nobody);
    tcase_add_test(tests, a_finished_store_needs_no_more_timing);
    tcase_add_test(tests, a_budget_ends_it_with_rows_for_what_matters_most);
    tcase_add_test(tests, damaged_lines_are_passed_over);
    tcase_add_test(tests, an_attempt_with_no_end_is_not_repeated);
    tcase_add_test(tests, stores_of_machines_of_different_speeds_merge);
    tcase_add_test(tests, settings_far_ahead_are_ranked_against_each_other);
    tcase_add_test(tests, disturbed_rounds_make_no_winner);
    tcase_add_test(tests, other_devices_formats_and_files_are_refused);
    tcase_add_test(tests, one_tuner_writes_at_a_time);
}
