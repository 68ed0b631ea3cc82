#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "protocol/child.h"
#include "tests/unit/support.h"

#define AMPLE_SECONDS 100.0

static struct error error;

static bool is_child(struct reporter *reporter, double silence_limit) {
    ck_assert(reporter_start(reporter, silence_limit, &error));
    return reporter->pid == 0;
}

START_TEST(lines_are_cut_to_fit_and_an_unfinished_one_is_dropped) {
    struct reporter child;
    char line[5];
    if (is_child(&child, AMPLE_SECONDS))
        _exit(dprintf(child.fd, "too long\n\nok\nhalf") < 0);
    for (const char *const *wanted = (const char *[]){"too ", "", "ok", NULL}; *wanted; wanted++) {
        ck_assert(reporter_read_line(&child, line, sizeof line));
        ck_assert_str_eq(line, *wanted);
    }
    ck_assert(!reporter_read_line(&child, line, sizeof line));
    ck_assert(reporter_end(&child, &error));
}
END_TEST

START_TEST(an_exit_or_a_signal_is_named_though_sigchld_was_ignored) {
    struct reporter child;
    signal(SIGCHLD, SIG_IGN);
    if (is_child(&child, AMPLE_SECONDS))
        _exit(3);
    assert_error(reporter_end(&child, &error), &error, KILN_DEVICE_ERROR, "the process exited with 3");
    if (is_child(&child, AMPLE_SECONDS))
        raise(SIGKILL);
    assert_error(reporter_end(&child, &error), &error, KILN_DEVICE_ERROR, "the process died of signal 9");
}
END_TEST

START_TEST(a_hang_within_a_line_or_after_the_last_ends_the_child) {
    struct reporter child;
    char line[16];
    if (is_child(&child, 0.05)) {
        if (_i == 0)
            dprintf(child.fd, "half");
        else
            close(child.fd);
        for (;;)
            pause();
    }
    ck_assert(!reporter_read_line(&child, line, sizeof line));
    assert_error(reporter_end(&child, &error), &error, KILN_TIMEOUT, "no answer in 0.05 s");
    ck_assert_int_eq(kill(child.pid, 0), -1);
}
END_TEST

void add_child_tests(TCase *tests) {
    tcase_add_test(tests, lines_are_cut_to_fit_and_an_unfinished_one_is_dropped);
    tcase_add_test(tests, an_exit_or_a_signal_is_named_though_sigchld_was_ignored);
    tcase_add_loop_test(tests, a_hang_within_a_line_or_after_the_last_ends_the_child, 0, 2);
}
