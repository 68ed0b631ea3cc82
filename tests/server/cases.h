#ifndef KILN_TESTS_SERVER_CASES_H
#define KILN_TESTS_SERVER_CASES_H

#include "tests/server/checks.h"

TCase *allocator_tests(void);
TCase *census_tests(void);
TCase *config_tests(const char *shipped_file);
TCase *crew_tests(void);
TCase *decoder_tests(void);
TCase *gathering_tests(void);
TCase *group_tests(void);
TCase *lane_tests(void);
TCase *mirror_tests(void);
TCase *ring_tests(void);
TCase *scheduler_tests(void);
TCase *staging_tests(void);
TCase *tenant_tests(void);
TCase *watch_tests(void);
TCase *weights_tests(void);

#endif
