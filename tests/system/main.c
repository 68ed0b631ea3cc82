/* Tests of a real daemon with real client processes. KILN_TEST_DEVICE picks the device, and Check's
 * CK_RUN_CASE one group of tests. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/tenancy.h"

struct kilnd daemons[DAEMON_COUNT];

static const char *const CONFIGS[DAEMON_COUNT] = {
    [PLAIN] = "[daemon]\nwatchdog_ms = 3600000\n[limits]\nshared_memory = 8 GiB\nweights_cache = 0\n"
              "[dispatch]\nslice_us = 100\n",
    [STAGED] = "[daemon]\nwatchdog_ms = 3600000\n[device]\nforce_staging = yes\n"
               "[limits]\nshared_memory = 8 GiB\nweights_cache = 0\n"
               "[dispatch]\nslice_us = 0\nspin_us = 0\ndevice_spin_us = 0\n",
    [TIGHT] = "[daemon]\nwatchdog_ms = 3600000\n[device]\nforce_staging = yes\n"
              "[limits]\nconnections = 3\nbuffers = 4\ndevice_memory = 16 MiB\nshared_memory = 8 MiB\n"
              "scratch = 1 MiB\njob_flops = 1e9\ncached_plans = 2\n",
    [MERGING] = "[daemon]\nwatchdog_ms = 3600000\n[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 60000000\n",
    [MERGING_STAGED] = "[daemon]\nwatchdog_ms = 3600000\n[device]\nforce_staging = yes\n"
                       "[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 60000000\nslice_us = 0\n",
};

int main(void) {
    bool passed = true;
    unsetenv("NOTIFY_SOCKET");
    for (int i = 0; passed && i < DAEMON_COUNT; i++)
        passed = kilnd_prepare(&daemons[i], CONFIGS[i]) && kilnd_start(&daemons[i], test_device());
    passed = passed && tenancy_start();
    if (passed) {
        TCase *cases[] = {job_tests(),
                          attention_tests(),
                          index_tests(),
                          refusal_tests(),
                          client_tests(),
                          program_tests(),
                          program_rewrite_tests(),
                          program_refusal_tests(),
                          wire_tests(),
                          nng_tests(),
                          sharing_tests(),
                          scheduling_tests(),
                          tenant_tests(),
                          weights_tests(),
                          watch_tests(),
                          merged_op_tests(),
                          merged_run_tests(),
                          stage_tests(),
                          reload_tests(),
                          eviction_tests(),
                          lifecycle_tests(),
                          field_tests(),
                          access_tests(),
                          recovery_tests(),
                          settings_tests(),
                          exhaustion_tests(),
                          NULL};
        fflush(stdout);
        passed = run_cases("system", cases) == 0;
    }
    for (int i = 0; i < DAEMON_COUNT; i++)
        passed &= kilnd_finish(&daemons[i]);
    passed &= kilnd_finish(&tenancy);
    return !passed;
}
