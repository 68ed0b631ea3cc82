/* Claims, classes and quotas. */
#include <stdlib.h>

#include "tests/system/script.h"
#include "tests/system/tenancy.h"

static void assert_described(kiln_client *client, const char *key, const char *wanted) {
    json_t *tenant = query(client, "tenant");
    char *text = json_dumps(json_object_get(tenant, key), JSON_ENCODE_ANY | JSON_COMPACT);
    ck_assert_pstr_eq(text, wanted);
    free(text);
    json_decref(tenant);
}

START_TEST(options_then_variables_then_the_user_say_who_it_is) {
    char user[32], endless[2000] = "";
    kiln_client *client = connect_as(NULL), *refused;
    snprintf(user, sizeof user, "\"uid:%u\"", geteuid());
    assert_described(client, "name", user);
    assert_described(client, "class", "\"normal\"");
    assert_described(client, "connections", "{\"used\":1}");
    kiln_disconnect(client);
    setenv("KILN_TENANT", "Small", 1);
    setenv("KILN_CLASS", "Interactive", 1);
    client = connect_as(NULL);
    assert_described(client, "name", "\"small\"");
    assert_described(client, "class", "\"interactive\"");
    assert_described(client, "weight", "3");
    assert_status(try_connect_as("theirs", NULL, &refused), KILN_PERMISSION_DENIED, "no tenant 'theirs'");
    assert_status(try_connect_as("\x1b[2J", NULL, &refused), KILN_PERMISSION_DENIED, "no tenant '\\x1b[2J'");
    assert_status(try_connect_as(NULL, "urgent", &refused), KILN_INVALID_ARGUMENT, "the class is 'urgent'");
    memset(endless, 'x', sizeof endless - 1);
    assert_status(try_connect_as(endless, NULL, &refused), KILN_LIMIT_EXCEEDED, "at most 63 bytes");
    kiln_disconnect(client);
}
END_TEST

START_TEST(options_from_before_tenants_still_connect) {
    const kiln_connect_options options = {offsetof(kiln_connect_options, tenant), 60000, tenancy.dir,
                                          "theirs", .service_class = "none"};
    kiln_client *client;
    assert_ok(kiln_connect(&options, &client));
    kiln_disconnect(client);
}
END_TEST

START_TEST(connections_and_classes_have_quotas) {
    kiln_client *first = connect_as("meek"), *second, *third;
    assert_described(first, "class", "\"batch\"");
    assert_status(try_connect_as("meek", "normal", &second), KILN_QUOTA_EXCEEDED,
                  "its highest_class is batch");
    second = connect_as("meek");
    assert_status(try_connect_as("meek", NULL, &third), KILN_QUOTA_EXCEEDED,
                  "meek already has 2 connections");
    third = connect_as("ann");
    assert_served(third);
    kiln_disconnect(third);
    kiln_disconnect(second);
    assert_eventually(used_of(first, "connections") == 1);
    kiln_disconnect(connect_as("meek"));
    kiln_disconnect(first);
}
END_TEST

START_TEST(memory_quotas_span_connections_and_harm_nobody_else) {
    kiln_client *first = connect_as("small"), *second = connect_as("small"), *other = connect_as("ann");
    kiln_buffer *all = make_buffer(first, DEVICE, NULL, MIB), *refused;
    make_buffer(first, SHARED, NULL, 60000);
    assert_described(second, "device_memory", "{\"used\":1048576,\"limit\":1048576}");
    assert_status(kiln_device_create(second, 1, &refused), KILN_QUOTA_EXCEEDED,
                  "small asks for 1 bytes and holds 1048576, but its device_memory quota is 1048576");
    assert_status(kiln_weights_create(second, "abcd", 4, &refused), KILN_QUOTA_EXCEEDED, "asks for 4 bytes");
    assert_status(kiln_weights_attach(second, "model", &refused), KILN_QUOTA_EXCEEDED, "device_memory");
    assert_status(kiln_shared_create(second, 6000, &refused), KILN_QUOTA_EXCEEDED,
                  "holds 60000, but its shared_memory quota is 65536");
    struct product product = product_create(second, SHARED);
    assert_status(product_submit(&product, 0, NULL), KILN_QUOTA_EXCEEDED, "scratch");
    assert_served(other);
    assert_ok(kiln_buffer_release(all));
    assert_served(second);
    ck_assert_int_gt(used_of(first, "device_memory"), 0);
    kiln_disconnect(second);
    assert_eventually(used_of(first, "device_memory") == 0 && used_of(first, "shared_memory") == 60000);
    kiln_disconnect(first);
    kiln_disconnect(other);
}
END_TEST

START_TEST(a_tenant_pays_once_for_each_copy_that_it_holds) {
    static const char BYTES[700000] = "most of the quota";
    kiln_client *first = connect_as("small");
    wait_until_alone(first);
    kiln_client *second = connect_as("small");
    kiln_buffer *one = make_buffer(first, WEIGHTS, BYTES, sizeof BYTES);
    kiln_buffer *same = make_buffer(second, WEIGHTS, BYTES, sizeof BYTES), *refused;
    assert_status(kiln_weights_create(first, BYTES + 1, sizeof BYTES - 1, &refused), KILN_QUOTA_EXCEEDED,
                  "holds 700000");
    assert_ok(kiln_buffer_release(one));
    ck_assert_int_eq(used_of(first, "device_memory"), sizeof BYTES);
    assert_ok(kiln_buffer_release(same));
    ck_assert_int_eq(used_of(first, "device_memory"), 0);
    kiln_disconnect(first);
    kiln_disconnect(second);
}
END_TEST

START_TEST(shared_buffers_are_counted_for_as_long_as_they_are_held) {
    struct kilnd daemon;
    ck_assert(kilnd_prepare(&daemon, "[tenants]\nshared_buffers = 2\n") &&
              kilnd_start(&daemon, test_device()));
    kiln_client *first = connect_to(&daemon), *second = connect_to(&daemon);
    struct script script = script_open(first, SHARED, 1);
    kiln_tensor out = in_data(&script, 0, 1, 1);
    kiln_buffer *buffer;
    issue(&script, "fill", "", {"out", &out});
    assert_ok(kiln_program_finish(script.program));
    assert_ok(kiln_buffer_release(script.data));
    assert_ok(kiln_shared_create(second, 0, &buffer));
    assert_status(kiln_shared_create(second, 1, &buffer), KILN_QUOTA_EXCEEDED,
                  "already has 2 shared_buffers");
    assert_ok(kiln_program_release(script.program));
    ck_assert_int_eq(used_of(second, "shared_buffers"), 1);
    assert_ok(kiln_shared_create(second, 1, &buffer));
    kiln_disconnect(first);
    kiln_disconnect(second);
    ck_assert(kilnd_finish(&daemon));
}
END_TEST

TCase *tenant_tests(void) {
    TCase *tests = tcase_create("tenants");
    tcase_add_test(tests, options_then_variables_then_the_user_say_who_it_is);
    tcase_add_test(tests, options_from_before_tenants_still_connect);
    tcase_add_test(tests, connections_and_classes_have_quotas);
    tcase_add_test(tests, memory_quotas_span_connections_and_harm_nobody_else);
    tcase_add_test(tests, a_tenant_pays_once_for_each_copy_that_it_holds);
    tcase_add_test(tests, shared_buffers_are_counted_for_as_long_as_they_are_held);
    return tests;
}
