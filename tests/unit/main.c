#include <stdlib.h>

#include "tests/unit/support.h"

enum {
    TIMEOUT_SECONDS = 120
};

int main(void) {
    static const struct {
        const char *name;
        void (*add)(TCase *tests);
    } GROUPS[] = {
        {"error", add_error_tests},         {"half", add_half_tests},
        {"tensor", add_tensor_tests},       {"overlap", add_overlap_tests},
        {"params", add_param_tests},        {"shapes", add_shape_tests},
        {"lowering", add_lowering_tests},   {"reference", add_reference_tests},
        {"table", add_table_tests},         {"engine", add_engine_tests},
        {"steps", add_step_tests},          {"attention", add_attention_tests},
        {"quantized", add_quantized_tests}, {"rows", add_rows_tests},
        {"blocks", add_block_tests},        {"blas", add_blas_tests},
        {"cells", add_cell_tests},          {"workloads", add_workload_tests},
        {"child", add_child_tests},
    };
    Suite *suite = suite_create("unit");
    for (int i = 0; i < COUNT(GROUPS); i++) {
        TCase *tests = tcase_create(GROUPS[i].name);
        tcase_set_timeout(tests, TIMEOUT_SECONDS);
        GROUPS[i].add(tests);
        suite_add_tcase(suite, tests);
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
