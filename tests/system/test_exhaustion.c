/* Descriptors and memory run out: the one who asked hears why, and the rest are served. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "protocol/clock.h"
#include "protocol/transport.h"
#include "tests/system/own.h"
#include "tests/system/raw.h"

#define QUIET "[daemon]\nwatchdog_ms = 3600000\n"

static rlim_t lowest_free_descriptor(void) {
    char path[64];
    rlim_t fd = 0;
    while (snprintf(path, sizeof path, "/proc/%d/fd/%d", own.pid, (int)fd) > 0 &&
           faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        fd++;
    return fd;
}

static void set_limit(int resource, rlim_t most) {
    struct rlimit limit;
    ck_assert_int_eq(prlimit(own.pid, resource, NULL, &limit), 0);
    limit.rlim_cur = most < limit.rlim_max ? most : limit.rlim_max;
    ck_assert_int_eq(prlimit(own.pid, resource, &limit, NULL), 0);
}

/* Each further descriptor lets a new connection get a step further. */
START_TEST(running_out_of_descriptors_is_named_and_spares_the_rest) {
    kiln_client *client = own_start(QUIET), *late;
    struct product product = product_create(client, SHARED);
    assert_ok(product_submit(&product, 0, NULL));
    wait_until_alone(client);
    rlim_t most = lowest_free_descriptor();
    set_limit(RLIMIT_NOFILE, most);
    assert_status(kiln_shared_create(client, 1, &(kiln_buffer *){NULL}), KILN_LIMIT_EXCEEDED, "open files");
    for (kiln_status status; (status = try_connect(&own, &late)) != KILN_OK;
         set_limit(RLIMIT_NOFILE, ++most)) {
        assert_status(status, KILN_LIMIT_EXCEEDED, "the daemon cannot set up a connection");
        assert_ok(product_submit(&product, 0, NULL));
        product_check(&product);
    }
    set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
    assert_served(late);
    kiln_disconnect(client), kiln_disconnect(late);
}
END_TEST

static rlim_t address_space(void) {
    char text[64];
    snprintf(text, sizeof text, "/proc/%d/statm", own.pid);
    FILE *file = fopen(text, "r");
    ck_assert(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strtoull(text, NULL, 10) * (rlim_t)getpagesize();
}

START_TEST(a_mapping_that_fails_is_named_and_spares_the_rest) {
    kiln_client *client = own_start(QUIET "[limits]\ndevice_memory = 4 GiB\nshared_memory = 4 GiB\n");
    kiln_buffer *buffer;
    assert_served(client);
    set_limit(RLIMIT_AS, address_space() + 400 * MIB);
    assert_status(kiln_shared_create(client, 512 * MIB, &buffer), KILN_OUT_OF_MEMORY, "cannot map 536870912");
    assert_status(kiln_device_create(client, 512 * MIB, &buffer), KILN_OUT_OF_MEMORY, "536870912");
    assert_served(client);
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    kiln_disconnect(client);
}
END_TEST

/* Shared pages that nobody touches cost nothing. */
START_TEST(on_the_cpu_shared_and_device_memory_have_one_limit) {
    kiln_client *client = own_start("");
    json_t *device = query(client, "device");
    size_t most = (size_t)json_integer_value(json_object_get(device, "memory_bytes")) / 10 * 9;
    kiln_buffer *shared, *buffer;
    assert_ok(kiln_shared_create(client, most - 3 * MIB, &shared));
    assert_status(kiln_device_create(client, 4 * MIB, &buffer), KILN_OUT_OF_MEMORY, "of the host's memory");
    assert_ok(kiln_device_create(client, 2 * MIB, &buffer));
    assert_status(kiln_shared_create(client, 2 * MIB, &shared), KILN_OUT_OF_MEMORY, "of the host's memory");
    assert_ok(kiln_buffer_release(buffer));
    assert_eventually(kiln_shared_create(client, 2 * MIB, &shared) == KILN_OK);
    json_decref(device);
    kiln_disconnect(client);
}
END_TEST

START_TEST(corrupt_rings_do_not_flood_the_log) {
    int64_t began = clock_ns();
    kiln_disconnect(own_start(QUIET));
    for (int i = 0; i < 40; i++) {
        kiln_client *client = connect_to(&own);
        client->segment->submissions.written = UINT64_C(1) << 40;
        client->submitted++;
        bell_ring(client->bell_fd);
        assert_status(kiln_finish(client), KILN_BAD_MESSAGE, "the submission ring is corrupt");
        kiln_disconnect(client);
    }
    int lines = 0;
    for (const char *at = kilnd_log(&own); (at = strstr(at, "closing a connection of uid:")); at++)
        lines++;
    ck_assert_int_ge(lines, 10);
    ck_assert_int_le(lines, 10 * (1 + (clock_ns() - began) / (60 * NS_PER_S)));
}
END_TEST

TCase *exhaustion_tests(void) {
    TCase *tests = own_tests("exhaustion");
    tcase_add_test(tests, running_out_of_descriptors_is_named_and_spares_the_rest);
    tcase_add_test(tests, a_mapping_that_fails_is_named_and_spares_the_rest);
    tcase_add_test(tests, on_the_cpu_shared_and_device_memory_have_one_limit);
    tcase_add_test(tests, corrupt_rings_do_not_flood_the_log);
    return tests;
}
