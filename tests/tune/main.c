#include "tests/tune/fixture.h"

enum {
    TIMEOUT_SECONDS = 120
};

int main(void) {
    static const struct {
        const char *name;
        void (*add)(TCase *tests);
    } GROUPS[] = {{"rows", add_row_tests},
                  {"bits", add_bit_tests},
                  {"store", add_store_tests},
                  {"files", add_file_tests}};
    Suite *suite = suite_create("tune");
    for (int i = 0; i < COUNT(GROUPS); i++) {
        TCase *tests = tcase_create(GROUPS[i].name);
        tcase_set_timeout(tests, TIMEOUT_SECONDS);
        tcase_add_checked_fixture(tests, fixture_begin, fixture_end);
        GROUPS[i].add(tests);
        suite_add_tcase(suite, tests);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
