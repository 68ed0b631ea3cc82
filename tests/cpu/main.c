#include <stdio.h>

#include "tests/cpu/fixture.h"

enum {
    TIMEOUT_SECONDS = 300 /* only to end a hang */
};

int main(void) {
    int widest = (int)host_isa();
    for (int isa = widest + 1; isa < ISA_COUNT; isa++)
        printf("SKIP: the %s kernels, since this CPU lacks those instructions\n", ISA_NAMES[isa]);
    if (!host_grants_amx())
        puts("SKIP: the AMX kernel, since this process cannot use those instructions");
    fflush(stdout);

    Suite *suite = suite_create("cpu");
    TCase *cases[] = {queue_tests(),
                      host_tests(),
                      epilogue_tests(widest),
                      gemm_tests(widest),
                      attention_tests(widest),
                      quant_tests(widest),
                      NULL};
    for (int i = 0; cases[i]; i++) {
        tcase_set_timeout(cases[i], TIMEOUT_SECONDS);
        suite_add_tcase(suite, cases[i]);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
