#include "protocol/values.h"
#include "server/dispatch/decoder.h"
#include "tests/server/cases.h"

static struct error error;
static struct call call;
static struct writer writer;
static char bytes[LIMIT_REQUEST_BYTES];

#define BYTES(text) text, sizeof(text) - 1

/* In octal, which cannot swallow a letter that follows: 201 is a map of one pair, 241 text of one byte. */
static const struct {
    const char *data;
    size_t size;
    kiln_status status;
    const char *part;
} MALFORMED[] = {
    {BYTES(""), KILN_BAD_MESSAGE, "ends after 0 bytes"},
    {BYTES("\220"), KILN_BAD_MESSAGE, "begins with 0x90"},
    {BYTES("\200\0\0"), KILN_BAD_MESSAGE, "2 stray bytes"},
    {BYTES("\201\1\1"), KILN_BAD_MESSAGE, "key at byte 1"},
    {BYTES("\201\242a\0\1"), KILN_BAD_MESSAGE, "holds a NUL"},
    {BYTES("\201\241a\301"), KILN_BAD_MESSAGE, "0xc1"},
    {BYTES("\201\241a\324\1\1"), KILN_BAD_MESSAGE, "0xd4"},
    {BYTES("\337\377\377\377\377"), KILN_BAD_MESSAGE, "needs 8589934590 more"},
    {BYTES("\201\241a\335\1\0\0\0"), KILN_BAD_MESSAGE, "needs 16777216 more"},
    {BYTES("\201\241a\333\377\377\377\377"), KILN_BAD_MESSAGE, "needs 4294967295 more"},
    {BYTES("\201\241a\313\0\0"), KILN_BAD_MESSAGE, "needs 8 more"},
    {BYTES("\200"), KILN_BAD_MESSAGE, "'op' is missing"},
    {BYTES("\201\242op\1"), KILN_BAD_MESSAGE, "'op' must be text"},
    {BYTES("\202\242op\240\242op\240"), KILN_BAD_MESSAGE, "'op' is given twice"},
    {BYTES("\201\244!new\1"), KILN_UNSUPPORTED, "'!new'"},
    {BYTES("\202\242op\244gemm\250operands\201\241a\1"), KILN_BAD_MESSAGE, "gemm: a: expected a map"},
    {BYTES("\202\242op\244gemm\250operands\201\241z\200"), KILN_BAD_OPERAND, "unknown operand \"z\""},
    {BYTES("\203\242op\244gemm\250operands\200\246params\201\243act\300"), KILN_BAD_PARAMETER, "act must be"},
};

static bool resolve(void *context, int index, const kiln_tensor *view, struct tensor *tensor,
                    struct error *why) {
    (void)context;
    (void)index;
    return tensor_resolve(tensor, view, view->buffer << 20, 4096, why);
}

START_TEST(malformed_jobs_are_named) {
    assert_fails(decode_job(MALFORMED[_i].data, MALFORMED[_i].size, resolve, NULL, &call, &error),
                 MALFORMED[_i].status, MALFORMED[_i].part);
}
END_TEST

static bool check_nesting(int depth) {
    writer_init(&writer, bytes, sizeof bytes);
    for (int i = 0; i < depth; i++)
        put_map(&writer, i ? "k" : NULL, i < depth - 1);
    return message_check(bytes, writer.size, &error);
}

static bool check_values(size_t values) {
    writer_init(&writer, bytes, sizeof bytes);
    put_map(&writer, NULL, 1);
    put_array(&writer, "k", values - 3);
    for (size_t i = 3; i < values; i++)
        put_uint(&writer, NULL, 0);
    return message_check(bytes, writer.size, &error);
}

START_TEST(limits_are_exact) {
    assert_passes(check_nesting(LIMIT_DEPTH));
    assert_fails(check_nesting(LIMIT_DEPTH + 1), KILN_LIMIT_EXCEEDED, "16 deep");
    assert_passes(check_values(LIMIT_VALUES));
    assert_fails(check_values(LIMIT_VALUES + 1), KILN_LIMIT_EXCEEDED, "16385 values");
}
END_TEST

static void write_job(void) {
    static const char *const NAMES[] = {"out", "b", "a"};
    writer_init(&writer, bytes, sizeof bytes);
    put_map(&writer, NULL, 4);
    put_ints(&writer, "from_a_newer_client", (const int64_t[]){-1, 300, INT64_MIN}, 3);
    put_text(&writer, "op", "gemm");
    put_map(&writer, "operands", 3);
    for (int i = 0; i < 3; i++)
        assert_passes(
            put_view(&writer, NAMES[i], &(kiln_tensor){i + 1, 64, KILN_F32, 2, {3, 3}, {-3, 1}}, &error));
    put_map(&writer, "params", 1);
    put_text(&writer, "variant", "mine");
}

START_TEST(a_job_decodes_despite_unknown_keys) {
    write_job();
    assert_passes(decode_job(bytes, writer.size, resolve, NULL, &call, &error));
    const struct tensor *a = &call.operands[op_operand_index(call.op, "a")];
    ck_assert_uint_eq(a->address, (3 << 20) + 64);
    ck_assert_int_eq(a->strides[0], -3);
    ck_assert_str_eq(call.variant, "mine");
    for (size_t size = 0; size < writer.size; size++)
        assert_fails(decode_job(bytes, size, resolve, NULL, &call, &error), KILN_BAD_MESSAGE, "ends after");
}
END_TEST

static const kiln_param PARAMS[] = {
    {"p", KILN_VALUE_INT, 0, {.integer = INT64_MIN}},
    {"p", KILN_VALUE_REAL, 0, {.real = 0.1}},
    {"p", KILN_VALUE_COMPLEX, 0, {.parts = {1.5, -2}}},
    {"p", KILN_VALUE_TEXT, 0, {.text = "gelu"}},
    {"p", KILN_VALUE_INTS, 2, {.ints = (const int64_t[]){1, -128}}},
};

START_TEST(parameters_survive_the_wire) {
    const kiln_param *sent = &PARAMS[_i];
    msgpack_unpacked message;
    struct stored_param got;
    writer_init(&writer, bytes, sizeof bytes);
    put_map(&writer, NULL, 1);
    assert_passes(put_param(&writer, sent, &error));
    assert_passes(message_open(&message, bytes, writer.size, &error));
    assert_passes(read_param(message.data.via.map.ptr, &got, &error));
    message_close(&message);
    ck_assert_int_eq(got.param.type, sent->type);
    ck_assert_uint_eq(got.param.count, sent->count);
    if (sent->type == KILN_VALUE_TEXT)
        ck_assert_str_eq(got.param.value.text, sent->value.text);
    else if (sent->type == KILN_VALUE_INTS)
        ck_assert_mem_eq(got.param.value.ints, sent->value.ints, sent->count * sizeof(int64_t));
    else
        ck_assert_mem_eq(&got.param.value, &sent->value, sent->type == KILN_VALUE_COMPLEX ? 16 : 8);
}
END_TEST

TCase *decoder_tests(void) {
    TCase *tests = tcase_create("decoder");
    tcase_add_loop_test(tests, malformed_jobs_are_named, 0, COUNT(MALFORMED));
    tcase_add_test(tests, limits_are_exact);
    tcase_add_test(tests, a_job_decodes_despite_unknown_keys);
    tcase_add_loop_test(tests, parameters_survive_the_wire, 0, COUNT(PARAMS));
    return tests;
}
