#include "protocol/transport.h"
#include "server/dispatch/lane.h"
#include "server/dispatch/spin_advice.h"
#include "tests/server/cases.h"
#include "tests/server/checks.h"

START_TEST(new_requests_are_admitted_one_at_a_time) {
    struct config config;
    struct resources resources = {.config = &config};
    struct error error;
    struct lane *lane;
    struct ring submissions, completions;
    int fds[2];
    config_init(&config);
    assert_passes(lane_create(&resources, -1, &lane, fds, &error));
    lane->tenant = &(struct tenant){.queue_depth = CONFIG_UNLIMITED};
    rings_attach(lane->segment, &submissions, &completions);
    for (int i = 0; i < 3; i++)
        ck_assert(ring_write(&submissions, (struct entry_header){1, ENTRY_JOB, 0}, "\x80") == RING_DONE);
    for (uint64_t job = 1; job <= 3; job++) {
        ck_assert(lane_admit(lane));
        ck_assert_uint_eq(lane->admitted, job);
        ck_assert(!lane_next_job(lane) && lane_complete(lane));
        ck_assert_int_eq(lane_may_sleep(lane), job == 3);
    }
    ck_assert(!lane_admit(lane));
    ck_assert_uint_eq(resources.stats.jobs_failed, 3);
    lane_destroy(lane);
    close_fd(&fds[0]);
    close_fd(&fds[1]);
}
END_TEST

START_TEST(clients_spin_only_on_cores_that_are_free) {
    struct config config;
    config_init(&config);
    ck_assert_int_eq(spare_cores(&(struct device_info){.units = 132}, 16), 11);
    ck_assert_int_le(spare_cores(&(struct device_info){.units = 16, .poll_does_work = true}, 16), 0);
    ck_assert_uint_eq(spin_advice_us(&config, 32, true, NS_PER_MS), config.device_spin_us);
    ck_assert_uint_eq(spin_advice_us(&config, 32, false, NS_PER_MS), CROWDED_SPIN_US);
    ck_assert_uint_eq(spin_advice_us(&config, 1, false, NS_PER_MS), config.spin_us);
    ck_assert_uint_eq(spin_advice_us(&config, 4, false, NS_PER_US), config.spin_us);
    ck_assert_uint_eq(rousing_spin_us(&config, 600 * NS_PER_US, NS_PER_MS), 0);
    ck_assert_uint_eq(rousing_spin_us(&config, 700 * NS_PER_US, NS_PER_MS), 600);
    ck_assert_uint_eq(rousing_spin_us(&config, 0, 100 * NS_PER_US), 0);
    config.spin_us = 0;
    ck_assert_uint_eq(rousing_spin_us(&config, NS_PER_MS, NS_PER_MS), 0);
    ck_assert_uint_eq(spin_advice_us(&config, 1, true, NS_PER_MS), 0);
}
END_TEST

TCase *lane_tests(void) {
    TCase *tests = tcase_create("lane");
    tcase_add_test(tests, new_requests_are_admitted_one_at_a_time);
    tcase_add_test(tests, clients_spin_only_on_cores_that_are_free);
    return tests;
}
