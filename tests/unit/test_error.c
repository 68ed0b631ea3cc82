#include <string.h>

#include "tests/unit/support.h"

static const char *const ESCAPES[][2] = {
    {"plain \\ text", "plain \\ text"},
    {"a\nb\tc\x7f", "a\\x0ab\\x09c\\x7f"},
    {"\x1b[2J", "\\x1b[2J"},
    {"\xc3\xa9 \xe2\x82\xac \xf0\x9f\x94\xa5", "\xc3\xa9 \xe2\x82\xac \xf0\x9f\x94\xa5"},
    {"\xc2\x9b", "\\xc2\\x9b"},                   /* a C1 control */
    {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
    {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
    {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},          /* a line separator */
    {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past the last code point */
    {"cut \xe2\x82", "cut \\xe2\\x82"},
};

START_TEST(text_stays_text) {
    struct error error;
    error_set(&error, KILN_BAD_FILE, "%s", ESCAPES[_i][0]);
    ck_assert_str_eq(error.message, ESCAPES[_i][1]);
}
END_TEST

START_TEST(text_is_cut_between_characters) {
    char out[6];
    text_escape(out, sizeof out, "abc\xe2\x82\xac");
    ck_assert_str_eq(out, "abc");
    text_escape(out, sizeof out, "a\n\n");
    ck_assert_str_eq(out, "a\\x0a");
}
END_TEST

START_TEST(a_prefix_keeps_the_status_and_fits) {
    struct error error;
    error_set(&error, KILN_BAD_SHAPE, "100%% \n");
    error_prefix(&error, "row %d", 3);
    ck_assert_str_eq(error.message, "row 3: 100% \\x0a");
    error_prefix(&error, "%*s", 2 * ERROR_MESSAGE_SIZE, "");
    ck_assert_uint_eq(strlen(error.message), ERROR_MESSAGE_SIZE - 1);
    ck_assert_int_eq(error.status, KILN_BAD_SHAPE);
}
END_TEST

START_TEST(every_status_has_a_name) {
    for (kiln_status status = KILN_OK; status <= KILN_SYSTEM_ERROR; status++)
        ck_assert_str_ne(status_name(status), "unknown");
    ck_assert_str_eq(status_name(KILN_STATUS_RESERVED), "unknown");
}
END_TEST

void add_error_tests(TCase *tests) {
    tcase_add_loop_test(tests, text_stays_text, 0, COUNT(ESCAPES));
    tcase_add_test(tests, text_is_cut_between_characters);
    tcase_add_test(tests, a_prefix_keeps_the_status_and_fits);
    tcase_add_test(tests, every_status_has_a_name);
}
