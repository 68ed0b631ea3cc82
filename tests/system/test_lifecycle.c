/* Starting, stopping and dying. Each test has a daemon of its own, on the CPU unless the device matters. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "protocol/transport.h"
#include "tests/system/faulty.h"
#include "tests/system/own.h"

static void prepare(const char *config) {
    ck_assert(kilnd_prepare(&own, config));
}

static kiln_client *start(const char *device) {
    ck_assert(kilnd_start(&own, device));
    return connect_to(&own);
}

static bool health_has(kiln_client *client, const char *part) {
    char *json = NULL;
    assert_ok(kiln_query(client, "health", &json));
    bool found = strstr(json, part) != NULL;
    free(json);
    return found;
}

static void assert_start_fails(struct kilnd daemon, int status, const char *part) {
    kilnd_spawn(&daemon, "cpu");
    ck_assert_int_eq(kilnd_end(&daemon, 0), status);
    assert_log_has(&own, part);
}

START_TEST(a_killed_daemon_gives_errors_and_blocks_no_restart) {
    kiln_client *client;
    char *json;
    prepare("");
    assert_status(try_connect(&own, &client), KILN_NO_DAEMON, own.dir);
    kiln_client *idle = start(test_device()), *asking = connect_to(&own), *waiting = connect_to(&own);
    struct product product = product_create(idle, SHARED);
    assert_ok(product_submit(&product, 0, NULL));
    submit_long_jobs(waiting, DEVICE);
    ck_assert_int_eq(kilnd_end(&own, SIGKILL), 128 + SIGKILL);
    assert_status(kiln_finish(waiting), KILN_DISCONNECTED, "lost");
    assert_status(kiln_query(asking, "health", &json), KILN_DISCONNECTED, "lost");
    assert_status(product_submit(&product, 0, NULL), KILN_DISCONNECTED, "lost");
    assert_status(kiln_poll(idle, &(kiln_job){0}), KILN_DISCONNECTED, "lost");
    assert_ok(kiln_wait(idle, 1, -1));
    assert_status(try_connect(&own, &client), KILN_NO_DAEMON, "refused");
    client = start("cpu");
    assert_served(client);
    assert_status(kiln_buffer_release(product.buffer), KILN_DISCONNECTED, "lost");
    kiln_disconnect(idle), kiln_disconnect(asking), kiln_disconnect(waiting), kiln_disconnect(client);
}
END_TEST

START_TEST(a_stopped_daemon_times_out_and_is_heard_again) {
    kiln_client *client, *late;
    char *json;
    prepare("");
    ck_assert(kilnd_start(&own, "cpu"));
    const kiln_connect_options hasty = {sizeof hasty, 100, .socket_dir = own.dir};
    assert_eventually(kiln_connect(&hasty, &client) == KILN_OK);
    kilnd_pause(&own);
    assert_status(kiln_query(client, "health", &json), KILN_TIMEOUT, "did not answer");
    assert_status(kiln_connect(&hasty, &late), KILN_TIMEOUT, "did not answer");
    kill(own.pid, SIGCONT);
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_second_daemon_leaves_the_first_alone) {
    prepare("");
    kiln_disconnect(start("cpu"));
    assert_start_fails(own, 1, "another kilnd is already running");
    kiln_client *client = connect_to(&own);
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_kernel_that_crashed_the_last_daemon_degrades_health) {
    prepare("");
    ck_assert(kilnd_start(&own, "cpu") && kilnd_end(&own, SIGKILL) == 128 + SIGKILL);
    kilnd_write(&own, "run/kiln/variant-on-trial", "packed_generic\n");
    kiln_client *client = start("cpu");
    ck_assert(
        health_has(client, "\"degraded\",\"reasons\":[\"packed_generic is disabled: an earlier process"));
    json_decref(query(client, "device"));
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

/* No slice ends in this test, so only the trial can have made the long job yield. */
START_TEST(a_variants_first_use_does_not_wait_behind_a_long_job) {
    char config[200];
    prepare("");
    snprintf(config, sizeof config, "[device]\ntables = %s\n[dispatch]\nslice_us = 60000000\n", own.root);
    kilnd_write(&own, "kilnd.conf", config);
    kilnd_write(&own, "cpu.json",
                "{\"format\": 1, \"arch\": \"cpu\", \"rows\": ["
                "{\"kernel\": \"gemm\", \"when\": {\"m\": [1, 64]}, \"variant\": \"stream_generic\", "
                "\"source\": \"derived\"},"
                "{\"kernel\": \"gemm\", \"variant\": \"packed_generic\", \"source\": \"derived\"}]}");
    kiln_client *hog = start("cpu");
    submit_long_jobs(hog, DEVICE);
    kiln_client *newcomer = connect_to(&own);
    assert_served(newcomer);
    ck_assert_int_eq(stat_of(newcomer, "yields"), 1);
    kiln_disconnect(hog);
    kiln_disconnect(newcomer);
}
END_TEST

/* A lower limit stands for the descriptors that stalls have leaked, and removing the socket for one more. */
START_TEST(the_public_endpoint_never_takes_the_descriptors_of_connections) {
    char path[PATH_MAX];
    struct rlimit ample;
    prepare("[daemon]\nwatchdog_ms = 50\n[limits]\nconnections = 11\n");
    kiln_client *client = start("cpu");
    wait_until_alone(client);
    snprintf(path, sizeof path, "%s/" CONTROL_SOCKET, own.dir);
    ck_assert_int_eq(prlimit(own.pid, RLIMIT_NOFILE, NULL, &ample), 0);
    ck_assert_int_eq(prlimit(own.pid, RLIMIT_NOFILE, &(struct rlimit){125, ample.rlim_max}, NULL), 0);
    unlink(path);
    assert_eventually(health_has(client, "\"degraded\",\"reasons\":[\"control.sock is closed: "));
    assert_log_has(&own, "connections may need 124 more, of the limit of 125");
    ck_assert_int_ne(access(path, F_OK), 0);
    kiln_client *later = connect_to(&own);
    assert_served(later);
    ck_assert_int_eq(prlimit(own.pid, RLIMIT_NOFILE, &ample, NULL), 0);
    assert_eventually(health_has(client, "\"ready\"") && access(path, F_OK) == 0);
    kiln_disconnect(client);
    kiln_disconnect(later);
}
END_TEST

/* The CPU device's size is the host's, or the cgroup's limit if that is lower. */
START_TEST(shared_memory_is_what_the_daemon_may_use) {
    char part[80];
    prepare("");
    kiln_client *client = start("cpu");
    json_t *device = query(client, "device");
    json_int_t size = json_integer_value(json_object_get(device, "memory_bytes"));
    snprintf(part, sizeof part, "of the %lld that shared_memory allows", size);
    assert_status(kiln_shared_create(client, (size_t)size + 1, &(kiln_buffer *){NULL}), KILN_OUT_OF_MEMORY,
                  part);
    json_decref(device);
    kiln_disconnect(client);
}
END_TEST

START_TEST(unusable_folders_are_explained) {
    char path[PATH_MAX];
    prepare("");
    struct kilnd other = own;
    snprintf(other.dir, sizeof other.dir, "%s/%0100d", own.root, 0);
    assert_start_fails(other, 2, "too long: 122 bytes, where a Unix socket leaves room for 94");
    assert_status(try_connect(&other, &(kiln_client *){NULL}), KILN_INVALID_ARGUMENT, "too long");
    snprintf(other.dir, sizeof other.dir, "%s", own.root);
    snprintf(path, sizeof path, "%s/" CONTROL_SOCKET, own.root);
    ck_assert_int_eq(mknod(path, S_IFREG | 0600, 0), 0);
    assert_start_fails(other, 1, "control.sock is not a socket");
    ck_assert_int_eq(unlink(path), 0);
    chmod(own.root, 0777);
    assert_start_fails(other, 1, "anyone may write");
}
END_TEST

START_TEST(bad_settings_stop_the_start) {
    static const struct {
        const char *config, *part;
        int status;
    } CASES[] = {{"[limits]\n\nbuffers = many\n", "kilnd.conf:3: buffers is 'many'", 2},
                 {"[daemon]\ngroup = no-such-group\n", "no group 'no-such-group'", 2},
                 {"[device]\ntables = /nonexistent\n", "/nonexistent", 1}};
    prepare(CASES[_i].config);
    assert_start_fails(own, CASES[_i].status, CASES[_i].part);
    ck_assert_int_le(count_files(own.dir), 0);
}
END_TEST

START_TEST(a_signal_lets_submitted_jobs_finish) {
    prepare("[daemon]\ndrain_ms = 100000\n");
    kiln_client *client = start("cpu");
    struct product product = product_create(client, SHARED);
    kiln_buffer *buffer = make_buffer(client, DEVICE, NULL, 2 << 18);
    kiln_tensor x = kiln_matrix(buffer, 0, KILN_F32, 256, 256),
                out = kiln_matrix(buffer, 1 << 18, KILN_F32, 256, 256);
    kiln_job job;
    for (int i = 0; i < 100; i++)
        assert_ok(kiln_linear(client, &x, &x, NULL, NULL, &out, &job));
    assert_ok(product_submit(&product, 0, &job));
    ck_assert_int_eq(kilnd_end(&own, _i ? SIGINT : SIGTERM), 0);
    assert_ok(kiln_finish(client));
    product_check(&product);
    assert_status(product_submit(&product, 0, NULL), KILN_SHUTTING_DOWN, "shutting down");
    ck_assert_int_eq(count_files(own.dir), 0);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_draining_daemon_takes_nothing_new_and_a_second_signal_ends_it) {
    prepare("[daemon]\ndrain_ms = 100000\n");
    kiln_client *busy = start(test_device()), *other = connect_to(&own);
    struct product product = product_create(other, SHARED);
    submit_long_jobs(busy, DEVICE);
    kill(own.pid, SIGTERM);
    assert_eventually(health_has(other, "\"status\":\"draining\""));
    assert_status(try_connect(&own, &(kiln_client *){NULL}), KILN_SHUTTING_DOWN, "shutting down");
    assert_eventually(product_submit(&product, 0, NULL) == KILN_SHUTTING_DOWN);
    ck_assert_int_eq(kilnd_end(&own, SIGTERM), 0);
    assert_status(kiln_finish(busy), KILN_SHUTTING_DOWN, "shutting down");
    kiln_disconnect(busy), kiln_disconnect(other);
}
END_TEST

START_TEST(draining_is_bounded) {
    prepare("[daemon]\ndrain_ms = 20\n");
    kiln_client *client = start("cpu");
    submit_long_jobs(client, DEVICE);
    ck_assert_int_eq(kilnd_end(&own, SIGTERM), 0);
    assert_status(kiln_finish(client), KILN_SHUTTING_DOWN, "shutting down");
    assert_log_has(&own, "drain_ms has passed");
    kiln_disconnect(client);
}
END_TEST

static kiln_client *start_faulty(void) {
    prepare("[daemon]\nrestart_limit = 0\n[device]\ncpu_isa = generic\n");
    own.program = "kilnd_faulty";
    return start("cpu");
}

static void assert_device_lost(kiln_client *client) {
    char *json;
    ck_assert_int_eq(kilnd_end(&own, 0), 1);
    assert_log_has(&own, "the device was lost: a planned fault");
    ck_assert_ptr_null(strstr(kilnd_log(&own), "Sanitizer"));
    assert_status(kiln_query(client, "health", &json), KILN_DEVICE_ERROR, "a planned fault");
    ck_assert_int_eq(count_files(own.dir), 0);
    kiln_disconnect(client);
}

START_TEST(a_lost_device_fails_open_jobs_and_ends_the_daemon) {
    kiln_client *client = start_faulty(), *idle = connect_to(&own);
    struct product product = product_create(client, DEVICE);
    assert_served(client);
    assert_status(product_submit(&product, 0, NULL), KILN_DEVICE_ERROR, "a planned refusal");
    assert_served(client);
    assert_status(product_submit(&product, 0, NULL), KILN_DEVICE_ERROR, "the device was lost");
    assert_device_lost(idle);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_device_lost_while_idle_is_noticed) {
    kiln_client *client = start_faulty();
    assert_status(kiln_device_create(client, FAULTY_BUFFER_SIZE, &(kiln_buffer *){NULL}), KILN_DEVICE_ERROR,
                  "a planned fault");
    assert_device_lost(client);
}
END_TEST

TCase *lifecycle_tests(void) {
    TCase *tests = own_tests("lifecycle");
    tcase_add_test(tests, a_killed_daemon_gives_errors_and_blocks_no_restart);
    tcase_add_test(tests, a_stopped_daemon_times_out_and_is_heard_again);
    tcase_add_test(tests, a_second_daemon_leaves_the_first_alone);
    tcase_add_test(tests, a_kernel_that_crashed_the_last_daemon_degrades_health);
    tcase_add_test(tests, a_variants_first_use_does_not_wait_behind_a_long_job);
    tcase_add_test(tests, the_public_endpoint_never_takes_the_descriptors_of_connections);
    tcase_add_test(tests, shared_memory_is_what_the_daemon_may_use);
    tcase_add_test(tests, unusable_folders_are_explained);
    tcase_add_loop_test(tests, bad_settings_stop_the_start, 0, 3);
    tcase_add_loop_test(tests, a_signal_lets_submitted_jobs_finish, 0, 2);
    tcase_add_test(tests, a_draining_daemon_takes_nothing_new_and_a_second_signal_ends_it);
    tcase_add_test(tests, draining_is_bounded);
    tcase_add_test(tests, a_lost_device_fails_open_jobs_and_ends_the_daemon);
    tcase_add_test(tests, a_device_lost_while_idle_is_noticed);
    return tests;
}
