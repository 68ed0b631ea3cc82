#include <sched.h>

#include "server/merge/crew.h"
#include "tests/server/cases.h"

enum {
    MOST_TASKS = 9,
    ROUNDS = 27
};

static void count_call(void *context, int index) {
    sched_yield();
    ((int *)context)[index]++;
}

START_TEST(each_task_is_done_once_before_the_caller_goes_on) {
    struct crew crew;
    crew_open(&crew, _i * CREW_MAX_THREADS / 2);
    for (int round = 0; round < ROUNDS; round++) {
        int calls[MOST_TASKS] = {0}, count = round % MOST_TASKS;
        crew_run(&crew, count, count_call, calls);
        for (int i = 0; i < MOST_TASKS; i++)
            ck_assert_int_eq(calls[i], i < count);
    }
    crew_close(&crew);
}
END_TEST

/* It ends only if the tasks run at once. */
static void meet(void *context, int index) {
    atomic_int *missing = context;
    (void)index;
    for (--*missing; *missing > 0;)
        sched_yield();
}

START_TEST(sleeping_threads_join_in) {
    struct crew crew;
    crew_open(&crew, 2);
    for (int round = 0; round < 3; round++) {
        atomic_int missing = 3;
        crew_run(&crew, 3, meet, &missing);
        ck_assert_int_eq(missing, 0);
    }
    crew_close(&crew);
}
END_TEST

TCase *crew_tests(void) {
    TCase *tests = tcase_create("crew");
    tcase_add_loop_test(tests, each_task_is_done_once_before_the_caller_goes_on, 0, 4);
    tcase_add_test(tests, sleeping_threads_join_in);
    return tests;
}
