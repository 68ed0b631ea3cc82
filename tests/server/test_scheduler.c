/* Classes and fair shares, on a simulated device. */
#include <math.h>

#include "protocol/clock.h"
#include "tests/server/cases.h"
#include "tests/server/simulation.h"

static struct simulation *sim;

static void set_up(void) {
    sim = simulation_create();
}

static void tear_down(void) {
    simulation_destroy(sim);
}

#define ADD(...) simulation_add(sim, (struct behaviour){__VA_ARGS__})
#define assert_within(value, wanted, tolerance)                                                              \
    ck_assert_msg(fabs((double)(value) / (wanted)-1) <= (tolerance), "%s is %g, not %g", #value,             \
                  (double)(value), (double)(wanted))

static double charged(const struct client *client) {
    return (double)client->account.device_ns / NS_PER_US;
}

static const int64_t JOB_SIZES[][3] = {
    {30, 700, 20000}, {20000, 700, 30}, {700, 20000, 1300}, {1300, 1300, 1300}};

START_TEST(saturating_tenants_get_their_weights) {
    for (int i = 0; i < 3; i++)
        ADD(.weight = 1U << i, .job = JOB_SIZES[_i][i], .pipelined = true);
    simulation_run(sim, SIMULATED_SECOND);
    for (int i = 0; i < 3; i++) {
        assert_within(sim->clients[i].device_time, SIMULATED_SECOND * (1 << i) / 7.0, 0.02);
        assert_within(charged(&sim->clients[i]), (double)sim->clients[i].device_time, 0.001);
    }
    ck_assert_int_lt(sim->idle, SIMULATED_SECOND / 200);
}
END_TEST

/* Such a tenant cannot fill the device even alone, so its due is a part of the rate that it has then. */
START_TEST(closed_loop_tenants_get_their_weights) {
    const int64_t pause = 10;
    for (int i = 0; i < 3; i++)
        ADD(.weight = 1U << i, .job = JOB_SIZES[_i][i], .least_pause = pause);
    simulation_run(sim, SIMULATED_SECOND);
    for (int i = 0; i < 3; i++) {
        double due = SIMULATED_SECOND * (1 << i) / 7.0, job = (double)JOB_SIZES[_i][i];
        assert_within(charged(&sim->clients[i]), due, 0.03);
        ck_assert_double_ge((double)sim->clients[i].device_time, 0.97 * due * job / (job + (double)pause));
    }
}
END_TEST

START_TEST(the_device_is_not_held_for_a_slow_tenant) {
    const struct client *slow = ADD(.weight = 8, .job = 300, .least_pause = 600);
    ADD(.job = 50000, .pipelined = true);
    simulation_run(sim, SIMULATED_SECOND);
    ck_assert_int_lt(sim->idle, SIMULATED_SECOND / 100);
    ck_assert_int_ge(slow->jobs, SIMULATED_SECOND / (300 + 600 + SIMULATED_TILE + 2 * SIMULATED_TICK));
}
END_TEST

START_TEST(eight_models_keep_the_device_full_and_are_not_interrupted) {
    for (uintptr_t i = 0; i < 8; i++)
        ADD(.tenant = _i == 3 && i ? sim->clients : NULL, .key = i + 1, .job = _i ? 5200 : 1300,
            .segment = _i % 2 ? 1000 : 0, .least_pause = 50, .most_pause = 400);
    simulation_run(sim, SIMULATED_SECOND);
    ck_assert_int_eq(sim->idle, 0);
    ck_assert_int_eq(sim->yields, 0);
    for (int i = 0; i < 8; i++)
        assert_within(sim->clients[i].device_time, SIMULATED_SECOND / 8.0, 0.05);
}
END_TEST

START_TEST(a_long_program_lets_others_in_between_its_segments) {
    ADD(.job = 200000, .segment = 1000, .pipelined = true);
    const struct client *other = ADD(.job = 500, .least_pause = 20000);
    simulation_run(sim, SIMULATED_SECOND);
    ck_assert_int_gt(other->jobs, 30);
    ck_assert_int_le(other->longest_latency, 4 * SIMULATED_SLICE + 2000 + 500);
}
END_TEST

START_TEST(more_connections_buy_no_more_share) {
    const int64_t job = _i ? 100000 : 400;
    struct client *modest = ADD(.job = job, .pipelined = true), *greedy = ADD(.job = job, .pipelined = !_i);
    for (int i = 1; i < 6; i++)
        ADD(.tenant = greedy, .job = job, .pipelined = !_i);
    simulation_run(sim, SIMULATED_SECOND);
    assert_within(modest->device_time, SIMULATED_SECOND / 2.0, 0.02);
    for (int i = 0; i < 6; i++)
        assert_within(greedy[i].device_time, SIMULATED_SECOND / 12.0, 0.1);
}
END_TEST

START_TEST(an_idle_tenant_banks_no_credit) {
    const struct client *busy = ADD(.job = _i ? 10 * SIMULATED_SECOND : 500, .pipelined = true);
    struct client *idler = ADD(.job = 500, .least_pause = SIMULATED_SECOND);
    simulation_run(sim, SIMULATED_SECOND / 2);
    ck_assert_int_eq(idler->jobs, 1);
    idler->does = (struct behaviour){.job = 500, .pipelined = true};
    idler->submitted_at = sim->now;
    simulation_run(sim, 40000);
    assert_within(busy->device_time, 20000.0, 0.1);
}
END_TEST

START_TEST(a_higher_class_waits_for_one_tile) {
    const struct client *hog = ADD(.service_class = CLASS_NORMAL + _i % 2, .job = 1330, .pipelined = true);
    const struct client *urgent = ADD(.job = 1200, .least_pause = 4800, .most_pause = 5200);
    if (_i == 2)
        ADD(.service_class = CLASS_BATCH, .job = 1330, .pipelined = true);
    simulation_run(sim, SIMULATED_SECOND);
    ck_assert_int_gt(urgent->jobs, 150);
    ck_assert_int_le(urgent->longest_latency, 1200 + SIMULATED_TILE + SIMULATED_TICK);
    ck_assert_int_eq(urgent->yields, 0);
    ck_assert_int_lt(sim->idle, SIMULATED_SECOND / 200);
    ck_assert_int_gt(hog->yields, 100);
}
END_TEST

START_TEST(a_higher_class_does_not_wait_behind_a_queued_turn) {
    for (int i = 0; i < 3; i++)
        ADD(.service_class = CLASS_NORMAL, .job = 1000, .segment = 1000, .never_yields = true,
            .pipelined = true);
    const struct client *urgent = ADD(.job = 1200, .least_pause = 4000, .most_pause = 6000);
    simulation_run(sim, SIMULATED_SECOND);
    ck_assert_int_gt(urgent->jobs, 100);
    ck_assert_int_le(urgent->longest_latency, 1200 + 1000 + SIMULATED_TICK);
}
END_TEST

START_TEST(every_class_gets_its_floor) {
    const double floor = _i == 2 ? 0.2 : 0.05;
    sim->scheduler.shares.floor = floor;
    for (int i = 0; i < CLASS_COUNT; i++)
        ADD(.service_class = i, .job = _i == 1 ? 200 : 30000, .pipelined = _i != 1,
            .least_pause = _i == 1 ? 10 : 0);
    simulation_run(sim, SIMULATED_SECOND / 4);
    double before[] = {0, charged(&sim->clients[1]), charged(&sim->clients[2])};
    simulation_run(sim, 2 * SIMULATED_SECOND);
    for (int i = CLASS_NORMAL; i < CLASS_COUNT; i++)
        assert_within(charged(&sim->clients[i]) - before[i], 2 * SIMULATED_SECOND * floor, 0.06);
}
END_TEST

START_TEST(a_pass_is_charged_to_its_members_by_rows) {
    const struct client *one = ADD(.key = 1, .job = 1000, .rows = 1),
                        *three = ADD(.key = 1, .job = 1000, .rows = 3);
    const struct client *rival = ADD(.job = 700, .pipelined = true);
    simulation_run(sim, SIMULATED_SECOND);
    double pass_time = (double)(one->device_time + three->device_time);
    assert_within(charged(one), pass_time / 4, 0.02);
    assert_within(charged(three), pass_time * 3 / 4, 0.02);
    ck_assert_double_ge(charged(rival), charged(one) * 0.98);
}
END_TEST

START_TEST(a_lone_tenant_never_yields_or_waits) {
    ADD(.job = 50000, .pipelined = true);
    simulation_run(sim, SIMULATED_SECOND / 4);
    ck_assert_int_eq(sim->idle + sim->yields, 0);
    ck_assert_int_eq(sim->queued, SCHEDULER_MAX_TURNS - 1);
}
END_TEST

START_TEST(a_turn_is_bounded_in_every_measure) {
    ck_assert(scheduler_turn_has_room(&(struct turn){.flights = TURN_MAX_FLIGHTS - 1, .flops = 1e9}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.flights = TURN_MAX_FLIGHTS}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.copies = TURN_MAX_COPIES}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.flops = 1e12}));
    ck_assert(!scheduler_turn_has_room(&(struct turn){.bytes = 1e10}));
}
END_TEST

TCase *scheduler_tests(void) {
    TCase *tests = tcase_create("scheduler");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, saturating_tenants_get_their_weights, 0, COUNT(JOB_SIZES));
    tcase_add_loop_test(tests, closed_loop_tenants_get_their_weights, 0, COUNT(JOB_SIZES));
    tcase_add_test(tests, the_device_is_not_held_for_a_slow_tenant);
    tcase_add_loop_test(tests, eight_models_keep_the_device_full_and_are_not_interrupted, 0, 4);
    tcase_add_test(tests, a_long_program_lets_others_in_between_its_segments);
    tcase_add_loop_test(tests, more_connections_buy_no_more_share, 0, 2);
    tcase_add_loop_test(tests, an_idle_tenant_banks_no_credit, 0, 2);
    tcase_add_loop_test(tests, a_higher_class_waits_for_one_tile, 0, 3);
    tcase_add_test(tests, a_higher_class_does_not_wait_behind_a_queued_turn);
    tcase_add_loop_test(tests, every_class_gets_its_floor, 0, 3);
    tcase_add_test(tests, a_pass_is_charged_to_its_members_by_rows);
    tcase_add_test(tests, a_lone_tenant_never_yields_or_waits);
    tcase_add_test(tests, a_turn_is_bounded_in_every_measure);
    return tests;
}
