/* What the tests of the daemon's parts and of the whole system share. */
#ifndef KILN_TESTS_SERVER_CHECKS_H
#define KILN_TESTS_SERVER_CHECKS_H

#include <string.h>

#include "protocol/error.h"

/* Check has a `fail` of its own. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Runs the cases up to NULL, each test in a process of its own, and returns how many failed. */
int run_cases(const char *name, TCase *const *cases);

void check_failure(kiln_status status, const char *message, kiln_status wanted, const char *part,
                   const char *file, int line);

/* These use a `struct error error` in scope. */
#define assert_passes(call) ck_assert_msg((call), "%s: %s", #call, error.message)
#define assert_fails(call, wanted, part)                                                                     \
    check_failure((call) ? KILN_OK : error.status, error.message, (wanted), (part), __FILE__, __LINE__)

#endif
