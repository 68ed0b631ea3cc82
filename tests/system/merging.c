#include "tests/system/merging.h"

struct merging_counts merging_counts(kiln_client *client) {
    json_t *stats = query(client, "stats"), *merging = json_object_get(stats, "merging");
    ck_assert(merging);
    struct merging_counts counts = {
        json_integer_value(json_object_get(merging, "passes")),
        json_integer_value(json_object_get(merging, "merged_runs")),
        json_integer_value(json_array_get(json_object_get(merging, "pass_sizes"), 2)),
        json_integer_value(json_object_get(merging, "idle_stage_bytes"))};
    json_decref(stats);
    return counts;
}

void assert_passes_since(kiln_client *client, struct merging_counts before, int64_t passes, int64_t members) {
    struct merging_counts now = merging_counts(client);
    ck_assert_int_eq(now.passes - before.passes, passes);
    ck_assert_int_eq(now.merged_runs - before.merged_runs, members > 1 ? passes * members : 0);
    ck_assert_int_eq(now.of_three_or_four - before.of_three_or_four,
                     members == 3 || members == 4 ? passes : 0);
}
