/* Bad jobs and requests past a limit get a named status with the numbers, and the connection is still served.
 */
#include <stdio.h>

#include "tests/system/fixture.h"

/* Stand-ins for buffer ids. Each buffer holds 4096 bytes; b is at 1024 in the first, and out at 2048. */
enum {
    OWN = 1,
    CONSTANT,
    RELEASED,
    NEVER
};

static const struct {
    const char *operand;
    kiln_tensor view;
    kiln_status status;
    const char *part;
} BAD_VIEWS[] = {
    {"a", {OWN, 0, KILN_F32, 2, {4, 96}, {0, 1}}, KILN_BAD_SHAPE, "inner sizes 96 and 4"},
    {"out",
     {OWN, 2048, KILN_F32, 2, {4, 5}, {5, 1}},
     KILN_BAD_SHAPE,
     "out is [4, 5] but the result is [4, 4]"},
    {"a", {OWN, 0, KILN_F32, 2, {-4, 4}, {4, 1}}, KILN_BAD_SHAPE, "[-4, 4]"},
    {"a", {OWN, 0, KILN_F16, 2, {1L << 32, 1L << 32}, {1, 1}}, KILN_BAD_SHAPE, "[4294967296, 4294967296]"},
    {"a", {OWN, 0, KILN_F32, 9, {0}, {0}}, KILN_BAD_SHAPE, "a has rank 9"},
    {"a", {OWN, 0, 200, 2, {4, 4}, {4, 1}}, KILN_BAD_DTYPE, "gemm: a: 200"},
    {"b", {OWN, 1024, KILN_I4, 2, {4, 4}, {4, 1}}, KILN_BAD_DTYPE, "i4"},
    {"out", {OWN, 2048, KILN_I32, 2, {4, 4}, {4, 1}}, KILN_BAD_DTYPE, "i32"},
    {"a", {NEVER, 0, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_BAD_HANDLE, "a: buffer 987654321 is not"},
    {"b", {RELEASED, 0, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_BAD_HANDLE, "gemm: b: buffer"},
    {"a", {0, 0, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_BAD_HANDLE, "buffer 0 is not"},
    {"a", {OWN, 4032, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_OK, ""},
    {"a",
     {OWN, 4048, KILN_F32, 2, {4, 4}, {4, 1}},
     KILN_OUT_OF_BOUNDS,
     "offset 4048, but its buffer has 4096"},
    {"a", {OWN, 4096, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_OUT_OF_BOUNDS, "offset 4096"},
    {"a", {OWN, UINT64_MAX - 31, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_OUT_OF_BOUNDS, "18446744073709551584"},
    {"a", {OWN, 2, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_MISALIGNED, "offset 2 is not a multiple of 4"},
    {"a", {OWN, 0, KILN_F32, 2, {4, 4}, {-4, 1}}, KILN_OUT_OF_BOUNDS, "[-4, 1]"},
    {"a", {OWN, 0, KILN_F32, 2, {4, 4}, {INT64_MIN, 1}}, KILN_OUT_OF_BOUNDS, "-9223372036854775808"},
    {"out", {OWN, 2048, KILN_F32, 2, {4, 4}, {2, 1}}, KILN_OVERLAP, "out overlaps itself"},
    {"out", {OWN, 1040, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_OVERLAP, "overlaps b"},
    {"out", {CONSTANT, 0, KILN_F32, 2, {4, 4}, {4, 1}}, KILN_READ_ONLY, "out is in a weights buffer"},
};

START_TEST(bad_views) {
    static const char ZEROS[4096];
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_buffer *own = make_buffer(client, SHARED, NULL, 4096),
                *gone = make_buffer(client, DEVICE, NULL, 4096);
    const uint64_t ids[] = {0, kiln_buffer_id(own), kiln_buffer_id(make_buffer(client, WEIGHTS, ZEROS, 4096)),
                            kiln_buffer_id(gone), 987654321};
    assert_ok(kiln_buffer_release(gone));
    for (int i = 0; i < COUNT(BAD_VIEWS); i++) {
        kiln_tensor a = kiln_matrix(own, 0, KILN_F32, 4, 4), b = kiln_matrix(own, 1024, KILN_F32, 4, 4);
        kiln_tensor out = kiln_matrix(own, 2048, KILN_F32, 4, 4);
        kiln_tensor *bad = *BAD_VIEWS[i].operand == 'a' ? &a : *BAD_VIEWS[i].operand == 'b' ? &b : &out;
        *bad = BAD_VIEWS[i].view;
        bad->buffer = ids[bad->buffer];
        assert_status(kiln_gemm(client, &a, &b, &out, NULL, NULL), BAD_VIEWS[i].status, BAD_VIEWS[i].part);
        assert_served(client);
    }
    kiln_disconnect(client);
}
END_TEST

START_TEST(another_connections_buffer_is_no_handle) {
    kiln_client *owner = connect_to(&daemons[PLAIN]), *other = connect_to(&daemons[PLAIN]);
    struct product product = product_create(owner, DEVICE);
    char part[64];
    assert_ok(product_submit(&product, 0, NULL));
    product.client = other;
    snprintf(part, sizeof part, "buffer %d is not a live buffer of this",
             (int)kiln_buffer_id(product.buffer));
    assert_status(product_submit(&product, 0, NULL), KILN_BAD_HANDLE, part);
    assert_served(other);
    kiln_disconnect(owner);
    kiln_disconnect(other);
}
END_TEST

static kiln_status run_with(const struct product *product, const char *op, const char *third,
                            const char *param, const char *value) {
    const kiln_operand operands[] = {{"a", &product->a}, {"b", &product->w}, {third, &product->out}};
    const kiln_param params[] = {{param, KILN_VALUE_TEXT, 0, {.text = value}}};
    return kiln_run(product->client,
                    &(kiln_request){sizeof(kiln_request), 0, op, operands, 3, params, .param_count = 1});
}

START_TEST(bad_names) {
    static char long_text[9000];
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct product product = product_create(client, SHARED);
    assert_status(run_with(&product, "ge\x1b[2Jmm", "out", "act", "none"), KILN_UNKNOWN_OP, "ge\\x1b[2Jmm");
    assert_status(run_with(&product, "gemm", "result", "act", "none"), KILN_BAD_OPERAND, "result");
    assert_status(run_with(&product, "gemm", "b", "act", "none"), KILN_BAD_OPERAND, "b is given twice");
    assert_status(run_with(&product, "gemm", "c", "act", "none"), KILN_BAD_OPERAND, "out is missing");
    assert_status(run_with(&product, "gemm", "out", "akt", "none"), KILN_BAD_PARAMETER, "akt");
    assert_status(run_with(&product, "gemm", "out", "act", "%s%n"), KILN_BAD_PARAMETER, "%s%n");
    assert_status(run_with(&product, "gemm", "out", "variant", "fastest"), KILN_BAD_VARIANT, "fastest");
    memset(long_text, 'x', 300);
    assert_status(run_with(&product, long_text, "out", "act", "none"), KILN_LIMIT_EXCEEDED,
                  "op is 300 bytes");
    assert_status(run_with(&product, "gemm", "out", "act", long_text), KILN_LIMIT_EXCEEDED,
                  "the limit is 255");
    memset(long_text, 'x', sizeof long_text - 1);
    assert_status(run_with(&product, "gemm", "out", "act", long_text), KILN_LIMIT_EXCEEDED,
                  "the limit is 8192");
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(limits_on_memory_and_buffers) {
    kiln_client *client = connect_to(&daemons[TIGHT]);
    kiln_buffer *buffer;
    wait_until_alone(client);
    assert_status(kiln_device_create(client, SIZE_MAX, &buffer), KILN_OUT_OF_MEMORY, "the 16777216 that");
    kiln_buffer *most = make_buffer(client, DEVICE, NULL, 12 << 20);
    assert_status(kiln_device_create(client, 5 << 20, &buffer), KILN_OUT_OF_MEMORY, "12582912 are in use");
    assert_ok(kiln_buffer_release(most));
    make_buffer(client, DEVICE, NULL, 13 << 20);
    make_buffer(client, SHARED, NULL, 7 << 20);
    assert_status(kiln_shared_create(client, 2 << 20, &buffer), KILN_OUT_OF_MEMORY, "7340032 are in use");
    make_buffer(client, DEVICE, NULL, 0);
    kiln_buffer *last = make_buffer(client, WEIGHTS, "w", 1);
    assert_status(kiln_shared_create(client, 1, &buffer), KILN_LIMIT_EXCEEDED, "already has 4 buffers");
    ck_assert_ptr_null(buffer);
    assert_ok(kiln_buffer_release(last));
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(limits_on_a_job) {
    kiln_client *client = connect_to(&daemons[TIGHT]);
    wait_until_alone(client);
    kiln_buffer *buffer = make_buffer(client, SHARED, NULL, 4 << 20);
    kiln_tensor endless = {kiln_buffer_id(buffer), 0, KILN_F32, 2, {16, 1 << 30}, {0, 0}};
    kiln_tensor out = kiln_matrix(buffer, 3 << 20, KILN_F32, 16, 16),
                wide = kiln_matrix(buffer, 0, KILN_F32, 16, 32768);
    assert_status(kiln_linear(client, &endless, &endless, NULL, NULL, &out, NULL), KILN_LIMIT_EXCEEDED,
                  "5.498e+11 FLOPs; job_flops allows 1e+09");
    assert_status(kiln_linear(client, &wide, &wide, NULL, NULL, &out, NULL), KILN_LIMIT_EXCEEDED,
                  "staged operands; the limit is 1048576");
    assert_served(client);
    kiln_disconnect(client);
}
END_TEST

START_TEST(the_limit_on_connections) {
    kiln_client *first = connect_to(&daemons[TIGHT]), *fourth;
    wait_until_alone(first);
    kiln_client *second = connect_to(&daemons[TIGHT]), *third = connect_to(&daemons[TIGHT]);
    assert_status(try_connect(&daemons[TIGHT], &fourth), KILN_LIMIT_EXCEEDED, "already has 3 connections");
    kiln_disconnect(second);
    kiln_disconnect(third);
    wait_until_alone(first);
    fourth = connect_to(&daemons[TIGHT]);
    assert_served(fourth);
    kiln_disconnect(fourth);
    wait_until_alone(first);
    kiln_disconnect(first);
}
END_TEST

TCase *refusal_tests(void) {
    TCase *tests = tcase_create("refusals");
    tcase_add_loop_test(tests, bad_views, PLAIN, STAGED + 1);
    tcase_add_test(tests, another_connections_buffer_is_no_handle);
    tcase_add_test(tests, bad_names);
    tcase_add_test(tests, limits_on_memory_and_buffers);
    tcase_add_test(tests, limits_on_a_job);
    tcase_add_test(tests, the_limit_on_connections);
    return tests;
}
