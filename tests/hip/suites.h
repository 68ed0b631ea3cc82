#ifndef KILN_TESTS_HIP_SUITES_H
#define KILN_TESTS_HIP_SUITES_H

#include <check.h>

/* A built gemm_finish.ARCH.hsaco, and its ARCH. */
extern const char *finish_object, *finish_arch;

TCase *arch_tests(void);
TCase *table_tests(void);
TCase *object_tests(void);
TCase *stand_in_tests(void);

#endif
