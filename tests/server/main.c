#include <libgen.h>
#include <limits.h>
#include <stdio.h>

#include "tests/server/cases.h"

int main(int count, char **words) {
    (void)count;
    char shipped[PATH_MAX];
    snprintf(shipped, sizeof shipped, "%s/kilnd.conf", dirname(words[0]));
    TCase *cases[] = {allocator_tests(), census_tests(),    config_tests(shipped), crew_tests(),
                      decoder_tests(),   gathering_tests(), group_tests(),         lane_tests(),
                      ring_tests(),      scheduler_tests(), staging_tests(),       mirror_tests(),
                      tenant_tests(),    weights_tests(),   watch_tests(),         NULL};
    return run_cases("server", cases) != 0;
}
