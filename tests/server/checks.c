#include "tests/server/checks.h"

enum {
    TIMEOUT_SECONDS = 120 /* only to end a hang */
};

int run_cases(const char *name, TCase *const *cases) {
    Suite *suite = suite_create(name);
    for (int i = 0; cases[i]; i++) {
        tcase_set_timeout(cases[i], TIMEOUT_SECONDS);
        suite_add_tcase(suite, cases[i]);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed;
}

void check_failure(kiln_status status, const char *message, kiln_status wanted, const char *part,
                   const char *file, int line) {
    ck_assert_msg(status == wanted && strstr(message, part), "%s:%d: wanted %s with \"%s\", got %s: %s", file,
                  line, status_name(wanted), part, status_name(status), status == KILN_OK ? "" : message);
}
