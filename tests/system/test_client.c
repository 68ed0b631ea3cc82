/* The rest of libkiln's contract. */
#include <poll.h>
#include <stdlib.h>

#include "kernels/core/random.h"
#include "tests/system/fixture.h"

START_TEST(copies_of_every_size_round_trip) {
    static const size_t SIZES[] = {0, 1, 32768, 32769, (16 << 20) + 3};
    const size_t total = (16 << 20) + 16;
    kiln_client *client = connect_to(&daemons[PLAIN]);
    uint64_t *data = malloc(total), random = 1;
    char *got = malloc(total);
    for (size_t i = 0; i < total / sizeof *data; i++)
        data[i] = random_bits(&random);
    for (int i = 0; i < COUNT(SIZES); i++) {
        size_t size = SIZES[i], offset = _i == WEIGHTS ? 0 : 5;
        kiln_buffer *buffer = make_buffer(client, _i, offset ? NULL : data, size + 2 * offset);
        if (offset)
            assert_ok(kiln_buffer_write(buffer, offset, data, size));
        assert_ok(kiln_buffer_read(buffer, 0, got, size + 2 * offset));
        ck_assert(memcmp(got + offset, data, size) == 0);
        ck_assert_mem_eq(got, "\0\0\0\0\0", offset);
        ck_assert_mem_eq(got + offset + size, "\0\0\0\0\0", offset);
        assert_ok(kiln_buffer_read(buffer, offset + size / 2, got, size - size / 2));
        ck_assert(memcmp(got, (char *)data + size / 2, size - size / 2) == 0);
    }
    free(data);
    free(got);
    kiln_disconnect(client);
}
END_TEST

START_TEST(misuse_is_named) {
    kiln_client *client = connect_to(&daemons[PLAIN]), *other;
    kiln_buffer *weights = make_buffer(client, WEIGHTS, "abcd", 4);
    char bytes[8], *json;
    assert_status(kiln_buffer_write(weights, 0, bytes, 4), KILN_READ_ONLY, "weights");
    assert_status(kiln_buffer_read(weights, 1, bytes, 4), KILN_OUT_OF_BOUNDS, "4 bytes at offset 1");
    assert_status(kiln_buffer_read(weights, SIZE_MAX, bytes, 2), KILN_OUT_OF_BOUNDS, "which holds 4");
    assert_status(kiln_buffer_read(NULL, 0, bytes, 2), KILN_INVALID_ARGUMENT, "buffer is NULL");
    assert_status(kiln_weights_create(client, NULL, 4, &weights), KILN_INVALID_ARGUMENT, "data is NULL");
    assert_status(kiln_wait(client, 1, 0), KILN_INVALID_ARGUMENT, "there is no job 1");
    assert_status(kiln_submit(client, &(kiln_request){.op = "gemm"}, NULL), KILN_INVALID_ARGUMENT,
                  "struct_size");
    assert_status(kiln_submit(client, &(kiln_request){sizeof(kiln_request), 6, .op = "gemm"}, NULL),
                  KILN_INVALID_ARGUMENT, "0x6");
    assert_status(kiln_connect(&(kiln_connect_options){.socket_dir = daemons[PLAIN].dir}, &other),
                  KILN_INVALID_ARGUMENT, "struct_size is 0");
    assert_status(kiln_query(client, "weather", &json), KILN_UNSUPPORTED, "no topic 'weather'");
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_field_from_a_later_header_is_never_ignored) {
    struct {
        kiln_connect_options known;
        uint64_t later;
    } connecting = {{sizeof connecting, 60000, .socket_dir = daemons[PLAIN].dir}, 1};
    struct {
        kiln_gemm_options known;
        uint64_t later;
    } gemm = {KILN_GEMM_OPTIONS_INIT, 1};
    struct {
        kiln_request known;
        uint64_t later;
    } request = {{.struct_size = sizeof request, .op = "gemm"}, 1};
    kiln_client *client;
    assert_status(kiln_connect(&connecting.known, &client), KILN_UNSUPPORTED, "knows only the first 40");
    connecting.later = 0;
    assert_ok(kiln_connect(&connecting.known, &client));
    assert_status(kiln_run(client, &request.known), KILN_UNSUPPORTED, "kiln_request: byte 56 is set");

    struct product p = product_create(client, SHARED);
    gemm.known.trans_b = "t";
    gemm.known.struct_size = UINT32_MAX;
    assert_status(kiln_gemm(client, &p.a, &p.w, &p.out, &gemm.known, NULL), KILN_INVALID_ARGUMENT,
                  "is 4294967295");
    gemm.known.struct_size = sizeof gemm;
    assert_status(kiln_gemm(client, &p.a, &p.w, &p.out, &gemm.known, NULL), KILN_UNSUPPORTED,
                  "byte 96 is set");
    gemm.later = 0;
    assert_ok(kiln_gemm(client, &p.a, &p.w, &p.out, &gemm.known, NULL));
    product_check(&p);
    kiln_disconnect(client);
}
END_TEST

/* (1 + 2i)(3 - i) is 5 + 5i. */
START_TEST(alpha_is_complex_unless_the_header_is_too_old_for_that) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    kiln_buffer *buffer;
    assert_ok(kiln_shared_create(client, 6 * sizeof(double), &buffer));
    double *numbers = memcpy(kiln_buffer_data(buffer), (double[]){1, 2, 3, -1}, 4 * sizeof(double));
    kiln_tensor views[3];
    for (size_t i = 0; i < 3; i++)
        views[i] = kiln_dense(buffer, 2 * i * sizeof(double), KILN_C128, 2, (int64_t[]){1, 1});
    kiln_gemm_options options = KILN_GEMM_OPTIONS_INIT;
    options.alpha = 2;
    options.alpha_imaginary = 1;
    assert_ok(kiln_gemm(client, &views[0], &views[1], &views[2], &options, NULL));
    ck_assert(numbers[4] == 5 && numbers[5] == 15);
    options.struct_size = offsetof(kiln_gemm_options, alpha_imaginary);
    assert_ok(kiln_gemm(client, &views[0], &views[1], &views[2], &options, NULL));
    ck_assert(numbers[4] == 10 && numbers[5] == 10);
    kiln_disconnect(client);
}
END_TEST

START_TEST(infer_needs_only_shapes) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    kiln_tensor x = kiln_dense(NULL, 0, KILN_BF16, 3, (int64_t[]){2, 3, 96}), out = {0};
    kiln_tensor w = kiln_matrix(NULL, 0, KILN_BF16, 5, 96);
    const kiln_operand operands[] = {{"x", &x}, {"w", &w}, {"out", &out}};
    const kiln_request request = {sizeof request, 0, "linear", operands, 3, NULL, .param_count = 0};
    assert_ok(kiln_infer(client, &request, "out", &out));
    ck_assert(memcmp(&out, &(kiln_tensor){0, 0, KILN_BF16, 3, {2, 3, 5}, {15, 5, 1}}, sizeof out) == 0);
    w.shape[1] = 64;
    assert_status(kiln_infer(client, &request, "out", &out), KILN_BAD_SHAPE, "96 and 64");
    kiln_disconnect(client);
}
END_TEST

static void assert_unpacks(json_t *value, int result, const json_error_t *error) {
    ck_assert_msg(result == 0, "%s", error->text);
    json_decref(value);
}

START_TEST(queries_have_their_fields) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    json_error_t error;
    const char *text, *more;
    int number = 0, flag;
    double seconds;
    json_t *answer = query(client, "health");
    int result = json_unpack_ex(answer, &error, 0, "{s:s, s:[!], s:s, s:i, s:F}", "status", &text, "reasons",
                                "version", &more, "pid", &number, "uptime_s", &seconds);
    ck_assert(result != 0 || (strcmp(text, "ready") == 0 && strcmp(more, kiln_version()) == 0));
    assert_unpacks(answer, result, &error);
    ck_assert_int_eq(number, daemons[PLAIN].pid);

    answer = query(client, "device");
    assert_unpacks(answer,
                   json_unpack_ex(answer, &error, JSON_VALIDATE_ONLY,
                                  "{s:s, s:s, s:s, s:i, s:I, s:[{s:s, s:s, s:s, s:[]}]}", "spec", "name",
                                  "arch", "units", "memory_bytes", "variants", "name", "summary", "state",
                                  "launch"),
                   &error);
    answer = query(client, "ops");
    result = json_unpack_ex(answer, &error, 0, "{s:[{s:s, s:[{s:s, s:b}], s:[{s:[]}]}]}", "ops", "name",
                            &text, "operands", "name", &more, "output", &flag, "params", "choices");
    ck_assert(result != 0 || (strcmp(text, "gemm") == 0 && strcmp(more, "a") == 0 && !flag));
    assert_unpacks(answer, result, &error);
    kiln_disconnect(client);
}
END_TEST

static int64_t jobs_of_all_variants(kiln_client *client) {
    json_t *stats = query(client, "stats"), *variants = json_object_get(stats, "variants"), *jobs;
    const char *name;
    int64_t total = 0;
    json_object_foreach(variants, name, jobs) total += json_integer_value(jobs);
    json_decref(stats);
    return total;
}

START_TEST(stats_follow_what_happens) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    wait_until_alone(client);
    int64_t completed = stat_of(client, "jobs_completed"), failed = stat_of(client, "jobs_failed");
    int64_t by_variant = jobs_of_all_variants(client);
    struct product product = product_create(client, SHARED);
    make_buffer(client, DEVICE, NULL, 1000);
    make_buffer(client, WEIGHTS, "abc", 3);
    assert_ok(product_submit(&product, 0, NULL));
    product.a.offset = 1;
    assert_status(product_submit(&product, 0, NULL), KILN_MISALIGNED, "offset 1");
    ck_assert_int_eq(stat_of(client, "jobs_completed"), completed + 1);
    ck_assert_int_eq(stat_of(client, "jobs_failed"), failed + 1);
    ck_assert_int_eq(jobs_of_all_variants(client), by_variant + 1);
    ck_assert_int_eq(stat_of(client, "buffers"), 3);
    ck_assert_int_eq(stat_of(client, "shared_bytes"), 48);
    ck_assert_int_eq(stat_of(client, "device_bytes"), 1000);
    ck_assert_int_eq(stat_of(client, "weights_bytes"), 3);
    kiln_disconnect(client);
}
END_TEST

START_TEST(an_event_loop_sees_every_completion) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct product product = product_create(client, DEVICE);
    struct pollfd watch = {.fd = kiln_poll_fd(client), .events = POLLIN};
    kiln_job job = 0, done;
    assert_ok(kiln_poll(client, &done));
    ck_assert_uint_eq(done, 0);
    ck_assert_int_eq(poll(&watch, 1, 0), 0);
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i <= round % 5; i++)
            assert_ok(product_submit(&product, 0, &job));
        while (done < job) {
            ck_assert_int_eq(poll(&watch, 1, -1), 1);
            assert_ok(kiln_poll(client, &done));
        }
        assert_ok(kiln_wait(client, job, 0));
    }
    product_check(&product);
    kiln_disconnect(client);
}
END_TEST

START_TEST(the_first_of_very_many_failures_is_kept) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct product good = product_create(client, DEVICE), bad = good;
    kiln_job job;
    bad.a.offset = 1;
    assert_ok(product_submit(&bad, 0, &job));
    for (int i = 0; i < 3000; i++)
        assert_ok(product_submit(&good, KILN_CHAIN, &job));
    assert_status(kiln_finish(client), KILN_MISALIGNED, "offset 1");
    assert_status(kiln_wait(client, 2, 0), KILN_LIMIT_EXCEEDED, "job 2 is no longer kept");
    assert_status(kiln_wait(client, 2500, 0), KILN_CANCELLED, "job 2500");
    kiln_disconnect(client);
}
END_TEST

static struct product inherited;

static void use_inherited(const struct kilnd *daemon, int index) {
    (void)index;
    char *json;
    assert_status(product_submit(&inherited, 0, NULL), KILN_INVALID_ARGUMENT, "fork");
    assert_status(kiln_finish(inherited.client), KILN_INVALID_ARGUMENT, "fork");
    assert_status(kiln_query(inherited.client, "health", &json), KILN_INVALID_ARGUMENT, "fork");
    assert_status(kiln_buffer_release(inherited.buffer), KILN_INVALID_ARGUMENT, "fork");
    kiln_disconnect(inherited.client);
    assert_served(connect_to(daemon));
}

START_TEST(a_forked_child_cannot_disturb_the_connection) {
    inherited = product_create(connect_to(&daemons[PLAIN]), SHARED);
    ck_assert_int_eq(wait_for_exit(spawn(use_inherited, &daemons[PLAIN], 0)), 0);
    assert_ok(product_submit(&inherited, 0, NULL));
    product_check(&inherited);
    kiln_disconnect(inherited.client);
}
END_TEST

START_TEST(the_library_leaves_no_thread_or_descriptor) {
    int descriptors = count_files("/proc/self/fd"), threads = count_files("/proc/self/task");
    kiln_client *client;
    setenv("KILN_SOCKET", daemons[PLAIN].dir, 1);
    assert_ok(kiln_connect(NULL, &client));
    assert_served(client);
    ck_assert_int_eq(count_files("/proc/self/task"), threads);
    kiln_disconnect(client);
    ck_assert_int_eq(count_files("/proc/self/fd"), descriptors);
}
END_TEST

TCase *client_tests(void) {
    TCase *tests = tcase_create("client");
    tcase_add_loop_test(tests, copies_of_every_size_round_trip, SHARED, WEIGHTS + 1);
    tcase_add_test(tests, misuse_is_named);
    tcase_add_test(tests, a_field_from_a_later_header_is_never_ignored);
    tcase_add_test(tests, alpha_is_complex_unless_the_header_is_too_old_for_that);
    tcase_add_test(tests, infer_needs_only_shapes);
    tcase_add_test(tests, queries_have_their_fields);
    tcase_add_test(tests, stats_follow_what_happens);
    tcase_add_loop_test(tests, an_event_loop_sees_every_completion, PLAIN, STAGED + 1);
    tcase_add_test(tests, the_first_of_very_many_failures_is_kept);
    tcase_add_test(tests, a_forked_child_cannot_disturb_the_connection);
    tcase_add_test(tests, the_library_leaves_no_thread_or_descriptor);
    return tests;
}
