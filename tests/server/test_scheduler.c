#include "server/dispatch/scheduler.h"
#include "tests/server/cases.h"

enum {
    SLICE = 1000
};

static struct scheduler scheduler;
static struct contender contenders[3];

static void set_up(void) {
    scheduler_init(&scheduler, SLICE);
}

static void add(int index) {
    scheduler_add(&scheduler, &contenders[index]);
}

static int next(void) {
    struct contender *chosen = scheduler_next(&scheduler, 0);
    return chosen ? (int)(chosen - contenders) : -1;
}

START_TEST(busy_contenders_take_turns) {
    for (int i = 0; i < 6; i++)
        add(i % 3);
    for (int turn = 0; turn < 30; turn++) {
        ck_assert_int_eq(next(), turn % 3);
        add(turn % 3);
    }
}
END_TEST

START_TEST(a_newcomer_goes_before_the_one_that_just_ran) {
    add(0);
    ck_assert_int_eq(next(), 0);
    add(0);
    add(1);
    ck_assert_int_eq(next(), 1);
    ck_assert_int_eq(next(), 0);
    ck_assert_int_eq(next(), -1);
}
END_TEST

START_TEST(a_removed_contender_loses_its_place) {
    add(0);
    add(1);
    add(2);
    scheduler_remove(&scheduler, &contenders[0]);
    scheduler_remove(&scheduler, &contenders[2]);
    add(0);
    ck_assert_int_eq(next(), 1);
    ck_assert_int_eq(next(), 0);
    ck_assert_int_eq(next(), -1);
}
END_TEST

/* Each turn is made to yield while another is queued behind it. */
START_TEST(a_turn_that_never_began_comes_next) {
    const int count = _i;
    for (int i = 0; i < count; i++)
        add(i);
    for (int turn = 0; turn < 12; turn++) {
        int running = next(), queued = next();
        ck_assert_int_eq(running, turn % count);
        scheduler_remove(&scheduler, &contenders[running]);
        scheduler_put_back(&scheduler, &contenders[queued]);
        add(running);
    }
}
END_TEST

START_TEST(little_work_is_queued) {
    add(0);
    ck_assert_ptr_null(scheduler_next(&scheduler, SCHEDULER_MAX_TURNS));
    ck_assert_ptr_nonnull(scheduler_next(&scheduler, SCHEDULER_MAX_TURNS - 1));
    ck_assert(scheduler_turn_has_room(&(struct turn){TURN_MAX_STEPS - 1, TURN_MAX_COPIES - 1, 1e9, 1e8}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.steps = TURN_MAX_STEPS}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.copies = TURN_MAX_COPIES}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.flops = 1e12}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.bytes = 1e10}));
}
END_TEST

START_TEST(only_a_rival_and_a_spent_slice_cause_a_yield) {
    const struct contender *running = &contenders[0];
    add(0);
    ck_assert(!scheduler_should_yield(&scheduler, running, 1000 * SLICE, false));
    ck_assert(scheduler_should_yield(&scheduler, running, SLICE, true));
    add(1);
    ck_assert(!scheduler_should_yield(&scheduler, running, SLICE - 1, true));
    ck_assert(scheduler_should_yield(&scheduler, running, SLICE, false));
}
END_TEST

TCase *scheduler_tests(void) {
    TCase *tests = tcase_create("scheduler");
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, busy_contenders_take_turns);
    tcase_add_test(tests, a_newcomer_goes_before_the_one_that_just_ran);
    tcase_add_test(tests, a_removed_contender_loses_its_place);
    tcase_add_loop_test(tests, a_turn_that_never_began_comes_next, 2, 4);
    tcase_add_test(tests, little_work_is_queued);
    tcase_add_test(tests, only_a_rival_and_a_spent_slice_cause_a_yield);
    return tests;
}
