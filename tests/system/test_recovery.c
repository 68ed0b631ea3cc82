/* Faults, hangs and crashes on the CPU, and what clients and a service manager see of them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/system/faulty.h"
#include "tests/system/own.h"
#include "tests/system/rogue.h"

#define HASTY "[daemon]\nhang_ms = 500\n[device]\ncpu_isa = generic\n"

static void prepare(const char *config) {
    ck_assert(kilnd_prepare(&own, config));
    own.program = "kilnd_rogue";
    own.may_restart = true;
}

static kiln_client *start(void) {
    ck_assert(kilnd_start(&own, "cpu"));
    return connect_to(&own);
}

/* The first product has the variant's trial behind it. */
static struct product arm(kiln_client *client, enum rogue rogue) {
    struct product product = product_create(client, SHARED);
    assert_ok(product_submit(&product, 0, NULL));
    make_buffer(client, DEVICE, NULL, rogue);
    return product;
}

static void assert_fatal(kiln_client *client, enum rogue rogue, const char *cause) {
    struct product product = arm(client, rogue);
    assert_status(product_submit(&product, 0, NULL), KILN_DEVICE_ERROR, cause);
    assert_status(kiln_buffer_release(product.buffer), KILN_DEVICE_ERROR, cause);
    kiln_disconnect(client);
}

/* It connects just once, since the socket never closes. */
static kiln_client *assert_back(int restarts, const char *cause) {
    kiln_client *client = connect_to(&own);
    json_t *health = query(client, "health");
    ck_assert_int_eq(json_integer_value(json_object_get(health, "pid")), own.pid);
    ck_assert_int_eq(json_integer_value(json_object_get(health, "restarts")), restarts);
    ck_assert_int_eq(metric_total(client, "kiln_restarts_total", NULL, NULL), restarts);
    ck_assert_ptr_nonnull(strstr(json_string_value(json_object_get(health, "last_fault")), cause));
    json_decref(health);
    assert_served(client);
    return client;
}

START_TEST(a_rogue_kernel_fails_every_connection_and_the_daemon_returns) {
    static const struct {
        enum rogue rogue;
        const char *config, *cause;
    } CASES[] = {{ROGUE_FAULT, "", "the daemon crashed: SIGSEGV in thread kiln-"},
                 {ROGUE_EXIT, "[device]\ncpu_threads = 1\n", "a library called exit"},
                 {ROGUE_HANG, HASTY, "a kernel hung"}};
    char *json;
    prepare(CASES[_i].config);
    kiln_client *idle = start();
    assert_fatal(connect_to(&own), CASES[_i].rogue, CASES[_i].cause);
    kiln_disconnect(assert_back(1, CASES[_i].cause));
    assert_status(kiln_query(idle, "health", &json), KILN_DEVICE_ERROR, CASES[_i].cause);
    assert_log_has(&own, CASES[_i].cause);
    kiln_disconnect(idle);
}
END_TEST

START_TEST(a_lost_device_is_opened_afresh) {
    prepare("");
    own.program = "kilnd_faulty";
    kiln_client *client = start();
    assert_status(kiln_device_create(client, FAULTY_BUFFER_SIZE, &(kiln_buffer *){NULL}), KILN_DEVICE_ERROR,
                  "a planned fault");
    assert_eventually(kiln_poll(client, &(kiln_job){0}) == KILN_DEVICE_ERROR);
    kiln_disconnect(client);
    kiln_disconnect(assert_back(1, "the device was lost: a planned fault"));
}
END_TEST

START_TEST(a_long_kernel_that_yields_has_not_hung) {
    prepare(HASTY "cpu_threads = 1\n");
    kiln_client *client = start();
    struct product product = arm(client, ROGUE_SLOW);
    assert_ok(product_submit(&product, 0, NULL));
    ck_assert_int_gt(stat_of(client, "yields"), 0);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_restart_keeps_the_settings_in_force_and_leaks_no_descriptor) {
    prepare("[daemon]\nwatchdog_ms = 3600000\n");
    kiln_client *client = start();
    kilnd_write(&own, "kilnd.conf", "[daemon]\nwatchdog_ms = 3600000\n[tenants]\nweight = 7\n");
    assert_ok(kiln_reload(client, NULL));
    kilnd_write(&own, "kilnd.conf", "spoilt");
    wait_until_alone(client);
    int descriptors = kilnd_descriptors(&own);
    assert_fatal(client, ROGUE_FAULT, "SIGSEGV");
    client = assert_back(1, "SIGSEGV");
    json_t *tenant = query(client, "tenant");
    ck_assert_int_eq(json_integer_value(json_object_get(tenant, "weight")), 7);
    assert_eventually(kilnd_descriptors(&own) <= descriptors);
    json_decref(tenant);
    kiln_disconnect(client);
}
END_TEST

START_TEST(restarts_are_bounded_and_what_is_left_blocks_no_start) {
    prepare("[daemon]\nrestart_limit = 1\n");
    assert_fatal(start(), ROGUE_FAULT, "SIGSEGV");
    assert_fatal(assert_back(1, "SIGSEGV"), ROGUE_FAULT, "SIGSEGV");
    ck_assert_int_eq(kilnd_end(&own, 0), 3);
    assert_log_has(&own, "giving up after 1 restarts in a row");
    kiln_disconnect(start());
}
END_TEST

START_TEST(without_restarts_clients_still_hear_why) {
    prepare("[daemon]\nrestart_limit = 0\nhang_ms = 500\n[device]\ncpu_isa = generic\n");
    assert_fatal(start(), _i ? ROGUE_HANG : ROGUE_FAULT, _i ? "a kernel hung" : "SIGSEGV");
    int status = kilnd_end(&own, 0);
    ck_assert(status == 1 || (!_i && status > 1)); /* a sanitizer makes a status of the signal */
    ck_assert_ptr_null(strstr(kilnd_log(&own), "restarting"));
}
END_TEST

/* Its tables are gone, which keeps it restarting until they are back. */
START_TEST(a_restarting_daemon_keeps_its_folder_and_its_signals) {
    char config[200], table[100], hidden[100];
    prepare("");
    snprintf(config, sizeof config, "[daemon]\nrestart_limit = 1000\n[device]\ntables = %s\n", own.root);
    snprintf(table, sizeof table, "%s/cpu.json", own.root);
    snprintf(hidden, sizeof hidden, "%s/hidden", own.root);
    kilnd_write(&own, "kilnd.conf", config);
    kilnd_write(&own, "cpu.json",
                "{\"format\": 1, \"arch\": \"cpu\", \"rows\": ["
                "{\"kernel\": \"gemm\", \"variant\": \"stream_generic\", \"source\": \"derived\"}]}");
    kiln_client *client = start();
    ck_assert_int_eq(rename(table, hidden), 0);
    assert_fatal(client, ROGUE_FAULT, "SIGSEGV");
    assert_eventually(strstr(kilnd_log(&own), "cannot start again"));
    struct kilnd second = own;
    kilnd_spawn(&second, "cpu");
    ck_assert_int_eq(kilnd_end(&second, 0), 1);
    assert_log_has(&own, "another kilnd is already running");
    kill(own.pid, SIGTERM);
    ck_assert_int_eq(rename(hidden, table), 0);
    ck_assert_int_eq(kilnd_end(&own, 0), 0);
}
END_TEST

START_TEST(signals_up_to_the_very_end_leave_the_status_zero) {
    int status = -1;
    prepare("");
    kiln_disconnect(start());
    while (kill(own.pid, SIGTERM) == 0 && waitpid(own.pid, &status, WNOHANG) == 0)
        usleep(20);
    own.pid = 0;
    ck_assert_int_eq(status, 0);
}
END_TEST

static void connect_patiently(const struct kilnd *daemon, int index) {
    kiln_client *client;
    kiln_connect_options options = {sizeof options, 60000, .socket_dir = daemon->dir, .wait_ms = 30};
    (void)index;
    assert_status(kiln_connect(&options, &client), KILN_NO_DAEMON, daemon->dir);
    kilnd_write(daemon, "log", "waiting\n");
    options.wait_ms = UINT64_MAX;
    assert_ok(kiln_connect(&options, &client));
    kiln_disconnect(client);
}

START_TEST(a_client_waits_for_a_daemon_to_come) {
    prepare("");
    pid_t waiter = spawn(connect_patiently, &own, 0);
    assert_eventually(*kilnd_log(&own));
    kiln_disconnect(start());
    ck_assert_int_eq(wait_for_exit(waiter), 0);
}
END_TEST

START_TEST(the_watchdog_is_fed_only_while_the_dispatcher_lives) {
    const char *message;
    int late = 0;
    prepare(HASTY);
    int manager = manager_open(&own);
    setenv("WATCHDOG_USEC", "100000", 1);
    kiln_client *client = start();
    await_message(manager, "WATCHDOG=1");
    struct product product = arm(client, ROGUE_STUCK);
    assert_ok(product_submit(&product, 0, &(kiln_job){0}));
    assert_eventually(strstr(kilnd_log(&own), ROGUE_STUCK_LINE));
    while (recv(manager, NULL, 0, MSG_DONTWAIT) >= 0)
        continue;
    while (strcmp(message = manager_hear(manager), "WATCHDOG=1") == 0)
        late++;
    ck_assert_int_le(late, 1);
    ck_assert_ptr_nonnull(strstr(message, "STATUS=Restarting: the daemon hung: its dispatcher was stuck"));
    assert_status(kiln_finish(client), KILN_DEVICE_ERROR, "its dispatcher was stuck");
    await_message(manager, "READY=1\nSTATUS=Serving cpu");
    kiln_disconnect(client);
}
END_TEST

TCase *recovery_tests(void) {
    TCase *tests = own_tests("recovery");
    tcase_add_loop_test(tests, a_rogue_kernel_fails_every_connection_and_the_daemon_returns, 0, 3);
    tcase_add_test(tests, a_lost_device_is_opened_afresh);
    tcase_add_test(tests, a_long_kernel_that_yields_has_not_hung);
    tcase_add_test(tests, a_restart_keeps_the_settings_in_force_and_leaks_no_descriptor);
    tcase_add_test(tests, restarts_are_bounded_and_what_is_left_blocks_no_start);
    tcase_add_loop_test(tests, without_restarts_clients_still_hear_why, 0, 2);
    tcase_add_test(tests, a_restarting_daemon_keeps_its_folder_and_its_signals);
    tcase_add_test(tests, signals_up_to_the_very_end_leave_the_status_zero);
    tcase_add_test(tests, a_client_waits_for_a_daemon_to_come);
    tcase_add_test(tests, the_watchdog_is_fed_only_while_the_dispatcher_lives);
    return tests;
}
