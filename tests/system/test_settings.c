/* New settings arrive while the daemon runs. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/own.h"

static kiln_status claim(const char *tenant, kiln_client **client) {
    return kiln_connect(
        &(kiln_connect_options){sizeof(kiln_connect_options), 60000, own.dir, .tenant = tenant}, client);
}

static void assert_has(char *json, const char *part) {
    ck_assert_msg(strstr(json, part), "%s is not in %s", part, json);
    free(json);
}

static char *reload(kiln_client *client, const char *config) {
    char *json = NULL;
    kilnd_write(&own, "kilnd.conf", config);
    assert_ok(kiln_reload(client, &json));
    return json;
}

static char *describe(kiln_client *client) {
    char *json = NULL;
    assert_ok(kiln_query(client, "tenant", &json));
    return json;
}

START_TEST(tenants_and_quotas_follow_a_reload) {
    kiln_client *owner = own_start("[tenant old]\n"), *old, *new;
    kiln_buffer *buffer;
    assert_ok(claim("old", &old));
    make_buffer(owner, DEVICE, NULL, 2 * MIB);
    assert_has(
        reload(owner, "[tenants]\nweight = 9\ndevice_memory = 1 MiB\nhighest_class = batch\n[tenant new]\n"),
        "\"settings_changed\":true");
    assert_has(describe(owner), "\"weight\":9");
    assert_has(describe(owner), "\"class\":\"batch\"");
    assert_status(kiln_device_create(owner, 1, &buffer), KILN_QUOTA_EXCEEDED, "quota is 1048576");
    assert_status(claim("old", &new), KILN_PERMISSION_DENIED, "no tenant 'old'");
    assert_ok(claim("new", &new));
    assert_served(new), assert_served(old);
    free(reload(owner, ""));
    assert_has(describe(owner), "\"class\":\"normal\"");
    assert_ok(kiln_device_create(owner, 1, &buffer));
    assert_has(reload(owner, ""), "\"settings_changed\":false");
    kiln_disconnect(owner), kiln_disconnect(old), kiln_disconnect(new);
}
END_TEST

START_TEST(limits_follow_a_reload_even_below_what_is_in_use) {
    kiln_client *client = own_start("");
    struct product product = product_create(client, SHARED);
    kiln_buffer *buffer;
    assert_ok(product_submit(&product, 0, NULL));
    make_buffer(client, SHARED, NULL, MIB);
    free(reload(client,
                "[limits]\nconnections = 1\ndevice_memory = 1 MiB\nshared_memory = 4 KiB\njob_flops = 1\n"));
    assert_status(product_submit(&product, 0, NULL), KILN_LIMIT_EXCEEDED, "job_flops");
    assert_status(kiln_shared_create(client, 1, &buffer), KILN_OUT_OF_MEMORY, "of the 4096");
    assert_status(kiln_device_create(client, 2 * MIB, &buffer), KILN_OUT_OF_MEMORY, "the 1048576");
    assert_status(try_connect(&own, &(kiln_client *){NULL}), KILN_LIMIT_EXCEEDED, "its limit");
    free(reload(client, ""));
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

/* Before the reload no slice ends, so the hog keeps yielding only if it has really been demoted,
 * or the slice shortened. */
START_TEST(scheduling_follows_a_reload_and_no_job_is_dropped) {
    static const char *const AFTER[] = {
        "[dispatch]\nslice_us = 0\n[tenant hog]\n",
        "[dispatch]\nslice_us = 60000000\n[tenant hog]\nhighest_class = batch\n"};
    kiln_client *owner = own_start("[dispatch]\nslice_us = 60000000\n[tenant hog]\n"), *hog;
    assert_ok(claim("hog", &hog));
    assert_served(owner);
    submit_long_jobs(hog, DEVICE);
    free(reload(owner, AFTER[_i]));
    assert_eventually((assert_served(owner), stat_of(owner, "yields") > 2));
    assert_ok(kiln_poll(hog, &(kiln_job){0}));
    ck_assert_int_eq(stat_of(owner, "jobs_failed"), 0);
    kiln_disconnect(owner), kiln_disconnect(hog);
}
END_TEST

START_TEST(what_needs_a_restart_is_named_and_kept) {
    char config[300];
    kiln_client *client = own_start("[device]\ncpu_threads = 1\n");
    snprintf(config, sizeof config,
             "[device]\ncpu_threads = 2\n[tenants]\nsharing_group = lab\n[weights w]\nfile = %s/log\ntenants "
             "= *\n",
             own.root);
    for (int i = 0; i < 2; i++)
        assert_has(reload(client, config),
                   "[\"[device] cpu_threads\",\"[weights w]\",\"sharing_group of tenant uid:");
    assert_has(describe(client), "\"sharing_group\":\"\"");
    assert_log_has(&own, "[device] cpu_threads needs a stop and start");
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_bad_file_changes_nothing_and_the_manager_hears_of_it) {
    ck_assert(kilnd_prepare(&own, ""));
    int manager = manager_open(&own);
    ck_assert(kilnd_start(&own, "cpu"));
    kiln_client *client = connect_to(&own);
    ck_assert_str_eq(manager_hear(manager), "READY=1\nSTATUS=Serving cpu");
    kilnd_write(&own, "kilnd.conf", "[tenants]\nweight = 2\nqueue_depth = many\n");
    int64_t before_us = clock_ns() / NS_PER_US;
    kill(own.pid, SIGHUP);
    const char *message = manager_hear(manager), *start = "RELOADING=1\nMONOTONIC_USEC=";
    ck_assert_int_eq(strncmp(message, start, strlen(start)), 0);
    int64_t sent_us = strtoll(message + strlen(start), NULL, 10);
    ck_assert(sent_us >= before_us && sent_us <= clock_ns() / NS_PER_US);
    ck_assert_ptr_nonnull(
        strstr(manager_hear(manager), "READY=1\nSTATUS=Serving cpu; the reload was refused"));
    assert_status(kiln_reload(client, NULL), KILN_BAD_FILE, "kilnd.conf:3: queue_depth is 'many'");
    assert_has(describe(client), "\"weight\":1");
    kiln_disconnect(client);
    ck_assert_int_eq(kilnd_end(&own, SIGTERM), 0);
    await_message(manager, "STOPPING=1\nSTATUS=Draining");
}
END_TEST

/* Each reload reads about 3 MB of settings, so keeping them all would take 150 MB. */
START_TEST(replaced_settings_are_freed) {
    if (KILND_IS_SANITIZED) {
        puts("SKIP: that replaced settings are freed: a sanitizer holds on to freed memory");
        fflush(stdout);
        return;
    }
    const int tenants = 1000, reloads = 50;
    kiln_client *client = own_start("");
    int64_t opening_kib = kilnd_status(&own, "RssAnon:");
    ck_assert_int_gt(opening_kib, 0);
    for (int reload_number = 1; reload_number <= reloads; reload_number++) {
        char *config;
        size_t size;
        FILE *out = open_memstream(&config, &size);
        for (int i = 0; i < tenants; i++)
            fprintf(out, "[tenant t%d]\nweight = %d\n", i, reload_number);
        fclose(out);
        assert_has(reload(client, config), "\"settings_changed\":true");
        free(config);
    }
    ck_assert_int_lt(kilnd_status(&own, "RssAnon:") - opening_kib, 64 << 10);
    kiln_disconnect(client);
}
END_TEST

TCase *settings_tests(void) {
    TCase *tests = own_tests("settings");
    tcase_add_test(tests, tenants_and_quotas_follow_a_reload);
    tcase_add_test(tests, limits_follow_a_reload_even_below_what_is_in_use);
    tcase_add_loop_test(tests, scheduling_follows_a_reload_and_no_job_is_dropped, 0, 2);
    tcase_add_test(tests, what_needs_a_restart_is_named_and_kept);
    tcase_add_test(tests, a_bad_file_changes_nothing_and_the_manager_hears_of_it);
    tcase_add_test(tests, replaced_settings_are_freed);
    return tests;
}
