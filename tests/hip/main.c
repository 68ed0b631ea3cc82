#include <stdio.h>
#include <stdlib.h>

#include "tests/hip/suites.h"

const char *finish_object, *finish_arch;

static void add(Suite *suite, TCase *tests) {
    tcase_set_timeout(tests, 120);
    suite_add_tcase(suite, tests);
}

int main(int argc, char **argv) {
    Suite *suite = suite_create("hip");
    add(suite, arch_tests());
    add(suite, table_tests());
    if (argc == 3) {
        finish_object = argv[1];
        finish_arch = argv[2];
        add(suite, object_tests());
        add(suite, stand_in_tests());
    } else {
        puts("SKIP: the object reader and the stand-in, as no AMD target is built");
    }
    fflush(stdout);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
