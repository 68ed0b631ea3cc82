/* Metrics, the list of tenants, and who holds a trace. tests/cli has HTTP and the commands. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "tests/system/tenancy.h"

static kiln_client *connect_named(const struct kilnd *daemon, const char *tenant) {
    kiln_connect_options options = {
        .struct_size = sizeof options, .timeout_ms = 60000, .socket_dir = daemon->dir, .tenant = tenant};
    kiln_client *client;
    assert_ok(kiln_connect(&options, &client));
    return client;
}

static kiln_status run_unary(const struct product *product, const char *op) {
    const kiln_operand operands[] = {{"x", &product->a}, {"out", &product->out}};
    return kiln_run(product->client, &(kiln_request){.struct_size = sizeof(kiln_request),
                                                     .op = op,
                                                     .operands = operands,
                                                     .operand_count = 2});
}

START_TEST(past_the_caps_labels_fold_and_no_job_is_lost) {
    enum {
        TENANTS = 103 /* after the user's own, which kilnd_start has made */
    };
    static const char *const OPS[] = {"relu", "neg", "abs", "exp"};
    char config[TENANTS * 16] = "", name[16];
    struct kilnd daemon;
    for (int i = 0; i < TENANTS; i++)
        sprintf(config + strlen(config), "[tenant t%d]\n", i);
    ck_assert(kilnd_prepare(&daemon, config) && kilnd_start(&daemon, test_device()));
    kiln_client *watcher = connect_named(&daemon, "t0");
    for (int i = 0; i < TENANTS; i++) {
        snprintf(name, sizeof name, "t%d", i);
        struct product product = product_create(connect_named(&daemon, name), SHARED);
        for (size_t op = 0; op < sizeof OPS / sizeof *OPS; op++)
            assert_ok(run_unary(&product, OPS[op]));
        assert_status(run_unary(&product, "none"), KILN_UNKNOWN_OP, "none");
        kiln_disconnect(product.client);
    }
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_jobs_total", NULL, NULL), 5L * TENANTS);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_jobs_total", "t79", "exp"), 1);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_jobs_total", "t80", "(other)"), 5);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_jobs_total", "t98", "(other)"), 5);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_jobs_total", "(other)", "(other)"), 20);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_errors_total", "(other)", "unknown_op"), 4);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_queue_seconds", NULL, NULL), 4L * TENANTS);
    ck_assert_int_eq(metric_total(watcher, "kiln_tenant_run_seconds", "(other)", NULL), 16);

    wait_until_alone(watcher);
    json_t *metrics = query(watcher, "metrics"), *tenants = query(watcher, "tenants");
    ck_assert_uint_gt(json_array_size(json_object_get(metrics, "left_out")), 0);
    ck_assert(json_object_get(json_object_get(metrics, "metrics"), "kiln_tenant_jobs_total"));
    ck_assert_int_eq(json_integer_value(json_object_get(tenants, "left_out")), 4);
    ck_assert_pstr_eq(
        json_string_value(json_object_get(json_array_get(json_object_get(tenants, "tenants"), 0), "name")),
        "t0");
    json_decref(metrics);
    json_decref(tenants);
    kiln_disconnect(watcher);
    ck_assert(kilnd_finish(&daemon));
}
END_TEST

static void assert_listed(kiln_client *client, const char *part) {
    char *text;
    assert_ok(kiln_query(client, "tenants", &text));
    ck_assert_msg(strstr(text, part), "%s is not in %.2000s", part, text);
    free(text);
}

START_TEST(weights_are_shared_once_another_tenant_holds_them) {
    static const char BYTES[4096] = "weights that only this test has";
    prctl(PR_SET_NAME, "a\"\\\n\x1b\xff");
    kiln_client *ann = connect_as("ann"), *bob = connect_as("bob");
    assert_eventually(stat_of(ann, "connections") == 2);
    make_buffer(ann, DEVICE, NULL, 512);
    make_buffer(ann, SHARED, NULL, 8192);
    make_buffer(ann, WEIGHTS, BYTES, sizeof BYTES);
    assert_listed(ann, "\"process\":\"a\\\"\\\\\\\\x0a\\\\x1b\\\\xff\"");
    assert_listed(ann, "\"private_bytes\":4608,\"shared_weights_bytes\":0");
    ck_assert_int_eq(metric_total(ann, "kiln_tenant_memory_bytes", "ann", "own_weights"), 4096);
    make_buffer(bob, WEIGHTS, BYTES, sizeof BYTES);
    assert_listed(ann, "\"private_bytes\":512,\"shared_weights_bytes\":4096");
    ck_assert_int_eq(metric_total(ann, "kiln_tenant_memory_bytes", "ann", "device"), 512);
    ck_assert_int_eq(metric_total(ann, "kiln_tenant_memory_bytes", "ann", "shared"), 8192);
    ck_assert_int_eq(metric_total(ann, "kiln_tenant_memory_bytes", NULL, "shared_weights"), 8192);
    ck_assert_int_eq(metric_total(ann, "kiln_memory_bytes", "device", NULL), 512);
    ck_assert_int_eq(metric_total(ann, "kiln_weights_saved_bytes", NULL, NULL), 4096);
    kiln_disconnect(ann);
    kiln_disconnect(bob);
}
END_TEST

static kiln_status trace(kiln_client *client, const char *action, char **json) {
    const kiln_param field = text_field("action", action);
    return kiln_administer(client, "trace", &field, 1, json);
}

START_TEST(a_trace_is_one_connections_and_ends_with_it) {
    kiln_client *first = connect_to(&daemons[PLAIN]), *second = connect_to(&daemons[PLAIN]);
    char *page;
    assert_ok(trace(first, "start", NULL));
    assert_served(second);
    assert_status(trace(second, "start", NULL), KILN_LIMIT_EXCEEDED, "one at a time");
    assert_status(trace(second, "read", NULL), KILN_NOT_FOUND, "no trace");
    assert_status(trace(first, "pause", NULL), KILN_UNSUPPORTED, "no action 'pause'");
    kiln_disconnect(first);
    wait_until_alone(second);
    assert_ok(trace(second, "start", NULL));
    assert_ok(trace(second, "read", &page));
    ck_assert_msg(strstr(page, "\"connection\"") && !strstr(page, "\"job\""), "%s", page);
    assert_status(trace(second, "read", NULL), KILN_NOT_FOUND, "no trace");
    free(page);
    kiln_disconnect(second);
}
END_TEST

START_TEST(a_trace_has_yields_and_the_jobs_of_a_connection_that_left) {
    kiln_client *watcher = connect_to(&daemons[PLAIN]), *worker = connect_to(&daemons[PLAIN]);
    char *page;
    assert_ok(trace(watcher, "start", NULL));
    int64_t yields = stat_of(watcher, "yields");
    submit_long_jobs(worker, DEVICE);
    assert_eventually((assert_served(watcher), stat_of(watcher, "yields") > yields));
    kiln_disconnect(worker);
    wait_until_alone(watcher);
    assert_ok(trace(watcher, "read", &page));
    ck_assert(strstr(page, "\"kind\":\"yield\"") && strstr(page, "\"status\":\"disconnected\""));
    free(page);
    kiln_disconnect(watcher);
}
END_TEST

TCase *watch_tests(void) {
    TCase *tests = tcase_create("watch");
    tcase_add_test(tests, past_the_caps_labels_fold_and_no_job_is_lost);
    tcase_add_test(tests, weights_are_shared_once_another_tenant_holds_them);
    tcase_add_test(tests, a_trace_is_one_connections_and_ends_with_it);
    tcase_add_test(tests, a_trace_has_yields_and_the_jobs_of_a_connection_that_left);
    return tests;
}
