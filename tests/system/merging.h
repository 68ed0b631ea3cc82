/* What the tests of merging share. */
#ifndef KILN_TESTS_SYSTEM_MERGING_H
#define KILN_TESTS_SYSTEM_MERGING_H

#include "tests/system/script.h"

struct merging_counts {
    int64_t passes, merged_runs, of_three_or_four, idle_stage_bytes;
};

struct merging_counts merging_counts(kiln_client *client);

/* Since `before` there were that many passes, each of `members` runs. */
void assert_passes_since(kiln_client *client, struct merging_counts before, int64_t passes, int64_t members);

#endif
