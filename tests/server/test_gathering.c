/* The adaptive wait, on a simulated device on which a pass takes as long as one run. */
#include "tests/server/cases.h"
#include "tests/server/simulation.h"

enum {
    STEP = 1300,
    SPAN = 400000,
    WARM_UP = 20 * STEP
};

static const struct behaviour DECODER = {
    .service_class = CLASS_NORMAL, .key = 1, .job = STEP, .least_pause = 50, .most_pause = 400};
static const struct behaviour HOG = {.service_class = CLASS_NORMAL, .job = 1330, .pipelined = true};

static struct simulation *sim;

static void set_up(void) {
    sim = simulation_create();
}

static void tear_down(void) {
    simulation_destroy(sim);
}

/* They start at different times, as processes do. */
static void add_many(int count, struct behaviour behaviour) {
    for (int i = 0; i < count; i++)
        simulation_add(sim, behaviour)->submitted_at += i * 977 % (3 * STEP);
}

static double jobs_after_warming_up(int client_count) {
    int64_t jobs = 0;
    simulation_run(sim, WARM_UP);
    simulation_run(sim, SPAN);
    for (int i = 0; i < client_count; i++)
        jobs += sim->clients[i].jobs;
    return (double)jobs;
}

static double jobs_of(int count, struct behaviour behaviour) {
    tear_down();
    set_up();
    add_many(count, behaviour);
    return jobs_after_warming_up(count);
}

START_TEST(closed_loop_tenants_fall_into_step) {
    static const struct {
        int count, late_percent;
        double gain;
    } CASES[] = {{2, 0, 1.9}, {8, 0, 7.2}, {8, 2, 7}, {32, 0, 27}, {32, 5, 26}};
    struct behaviour decoder = DECODER;
    decoder.late_percent = CASES[_i].late_percent;
    double alone = jobs_of(1, decoder);
    ck_assert_double_ge(jobs_of(CASES[_i].count, decoder) / alone, CASES[_i].gain);
}
END_TEST

START_TEST(tenants_that_alternate_two_programs_fall_into_step) {
    struct behaviour decoder = DECODER;
    decoder.other_key = 2;
    ck_assert_double_ge(jobs_of(8, decoder) / (double)sim->steps, 7.9);
}
END_TEST

START_TEST(passes_are_full_and_nobody_is_left_out) {
    struct behaviour decoder = DECODER;
    decoder.rows = 4;
    ck_assert_double_ge(jobs_of(40, decoder) / (double)sim->steps, 15.9);
    ck_assert_int_eq(sim->idle, 0);
    for (int i = 0; i < 40; i++)
        ck_assert_int_le(sim->clients[i].longest_latency, 4 * STEP);
}
END_TEST

START_TEST(a_lone_tenant_never_waits) {
    const struct client *lone = simulation_add(sim, DECODER);
    simulation_run(sim, SPAN);
    ck_assert_int_gt(lone->jobs, 200);
    ck_assert_int_lt(lone->longest_latency, STEP + SIMULATED_TICK);
}
END_TEST

START_TEST(a_tenant_that_stops_costs_one_short_wait) {
    struct behaviour steady = DECODER;
    steady.most_pause = steady.least_pause;
    add_many(2, steady);
    simulation_run(sim, WARM_UP);
    sim->clients[1].does.least_pause = 10 * SIMULATED_SECOND;
    simulation_run(sim, 4 * STEP);
    ck_assert_int_gt(sim->clients[0].longest_latency, STEP + STEP / 2);
    ck_assert_int_le(sim->clients[0].longest_latency, STEP + STEP * 3 / 4);
    simulation_run(sim, SPAN);
    ck_assert_int_eq(sim->clients[0].longest_latency, STEP);
}
END_TEST

START_TEST(a_slow_tenant_is_not_waited_for) {
    struct behaviour slow = DECODER;
    slow.least_pause = slow.most_pause = _i ? 3 * STEP : STEP / 2;
    double without = jobs_of(16, DECODER);
    simulation_add(sim, slow);
    ck_assert_double_ge(jobs_after_warming_up(16), (_i ? 0.99 : 0.95) * without);
    ck_assert_int_gt(sim->clients[16].jobs, 50);
}
END_TEST

START_TEST(other_work_fills_the_wait) {
    struct behaviour hog = HOG;
    hog.service_class = _i ? CLASS_BATCH : CLASS_NORMAL;
    double without = jobs_of(16, DECODER);
    const struct client *filler = simulation_add(sim, hog);
    ck_assert_double_ge(jobs_after_warming_up(16), 0.92 * without);
    ck_assert_int_gt(filler->device_time, SPAN / 5);
    ck_assert_int_lt(sim->idle, SPAN / 100);
}
END_TEST

START_TEST(a_higher_class_never_waits_for_a_lower_one) {
    struct behaviour urgent = DECODER, riders = DECODER;
    urgent.service_class = CLASS_INTERACTIVE;
    urgent.least_pause = urgent.most_pause = 200;
    riders.service_class = CLASS_BATCH;
    const struct client *client = simulation_add(sim, urgent);
    add_many(8, riders);
    double jobs = jobs_after_warming_up(9);
    ck_assert_int_le(client->longest_latency, STEP + SIMULATED_TILE);
    ck_assert_double_ge(jobs, 4.0 * (double)client->jobs);
}
END_TEST

START_TEST(a_rider_is_not_in_debt_for_ever) {
    struct behaviour heavy = DECODER;
    heavy.weight = 100;
    struct client *leader = simulation_add(sim, heavy), *rider = simulation_add(sim, DECODER);
    simulation_run(sim, SIMULATED_SECOND);
    leader->does.least_pause = 10 * SIMULATED_SECOND;
    simulation_add(sim, HOG);
    simulation_run(sim, SPAN);
    ck_assert_int_gt(rider->device_time, SPAN * 4 / 10);
}
END_TEST

START_TEST(a_quorum_is_awaited_for_a_bounded_time) {
    sim->scheduler.gatherings.quorum = 3;
    add_many(2, DECODER);
    simulation_run(sim, 9000);
    ck_assert_int_eq(sim->steps, 0);
    simulation_run(sim, 1100);
    ck_assert_int_eq(sim->steps, 1);
    add_many(1, DECODER);
    ck_assert_double_ge(jobs_after_warming_up(3), 3.0 * SPAN / (STEP + 400));
}
END_TEST

TCase *gathering_tests(void) {
    TCase *tests = tcase_create("gathering");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, closed_loop_tenants_fall_into_step, 0, 5);
    tcase_add_test(tests, tenants_that_alternate_two_programs_fall_into_step);
    tcase_add_test(tests, passes_are_full_and_nobody_is_left_out);
    tcase_add_test(tests, a_lone_tenant_never_waits);
    tcase_add_test(tests, a_tenant_that_stops_costs_one_short_wait);
    tcase_add_loop_test(tests, a_slow_tenant_is_not_waited_for, 0, 2);
    tcase_add_loop_test(tests, other_work_fills_the_wait, 0, 2);
    tcase_add_test(tests, a_higher_class_never_waits_for_a_lower_one);
    tcase_add_test(tests, a_rider_is_not_in_debt_for_ever);
    tcase_add_test(tests, a_quorum_is_awaited_for_a_bounded_time);
    return tests;
}
