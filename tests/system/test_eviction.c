/* An administrator ends connections. tests/python/test_administration.py has the commands. */
#include <stdio.h>

#include "tests/system/fixture.h"

/* It waits for its jobs, or else in a request that is ordered after them. */
static void work_until_evicted(const struct kilnd *daemon, int reads) {
    char who[64], byte;
    kiln_client *client = connect_to(daemon);
    kiln_buffer *buffer = make_buffer(client, DEVICE, NULL, 64);
    submit_long_jobs(client, DEVICE);
    make_buffer(client, SHARED, NULL, 64);
    snprintf(who, sizeof who, "evicted by uid %u (system_tests, pid %d)", geteuid(), getppid());
    assert_status(reads ? kiln_buffer_read(buffer, 0, &byte, 1) : kiln_finish(client), KILN_EVICTED, who);
    assert_status(kiln_device_create(client, 64, &buffer), KILN_EVICTED, who);
    kiln_disconnect(client);
}

START_TEST(a_busy_client_learns_who_evicted_it) {
    kiln_client *administrator = connect_to(&daemons[PLAIN]);
    wait_until_alone(administrator);
    assert_eventually(stat_of(administrator, "shared_bytes") == 0);
    pid_t victim = spawn(work_until_evicted, &daemons[PLAIN], _i);
    assert_eventually(stat_of(administrator, "shared_bytes") > 0);
    usleep(20000); /* it is right without this, but the read would seldom be waiting yet */
    ck_assert_int_gt(stat_of(administrator, "device_bytes"), 0);
    evict_process(administrator, victim);
    ck_assert_int_eq(stat_of(administrator, "device_bytes"), 0);
    ck_assert_int_eq(wait_for_exit(victim), 0);
    assert_served(administrator);
    kiln_disconnect(administrator);
}
END_TEST

START_TEST(a_request_must_name_one_thing) {
    const kiln_param both[] = {{"pid", KILN_VALUE_INT, 0, {.integer = 0}},
                               {"connection", KILN_VALUE_INT, 0, {.integer = 1}},
                               {"id", KILN_VALUE_INT, 0, {.integer = 1}},
                               {"all", KILN_VALUE_INT, 0, {.integer = 1}}};
    const kiln_param own = {"pid", KILN_VALUE_INT, 0, {.integer = getpid()}};
    kiln_client *client = connect_to(&daemons[PLAIN]);
    wait_until_alone(client);
    assert_status(kiln_administer(client, "evict", NULL, 0, NULL), KILN_BAD_MESSAGE, "exactly one");
    assert_status(kiln_administer(client, "evict", both, 2, NULL), KILN_BAD_MESSAGE, "exactly one");
    assert_status(kiln_administer(client, "evict", both, 1, NULL), KILN_BAD_MESSAGE, "pid 0");
    assert_status(kiln_administer(client, "evict", &own, 1, NULL), KILN_NOT_FOUND, "no other connection");
    assert_status(kiln_administer(client, "evict_weights", NULL, 0, NULL), KILN_BAD_MESSAGE, "exactly one");
    assert_status(kiln_administer(client, "evict_weights", both + 2, 2, NULL), KILN_BAD_MESSAGE,
                  "exactly one");
    assert_status(kiln_administer(client, "evict", NULL, 1, NULL), KILN_INVALID_ARGUMENT, "fields is NULL");
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

TCase *eviction_tests(void) {
    TCase *tests = tcase_create("eviction");
    tcase_add_loop_test(tests, a_busy_client_learns_who_evicted_it, 0, 2);
    tcase_add_test(tests, a_request_must_name_one_thing);
    return tests;
}
