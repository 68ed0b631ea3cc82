/* Dependent calls must give the same bits however they are paced. */
#include "tests/kernels/rig.h"

static const char *const PACING_NAMES[] = {
    [BACK_TO_BACK] = "back to back",
    [ONE_BY_ONE] = "one by one",
    [YIELD_FIRST] = "with a yield requested beforehand",
    [YIELD_LATE] = "with a yield requested in flight",
    [REPLAYED] = "as graphs",
    [REPLAYED_YIELD] = "as graphs, with a yield requested beforehand",
};

static bool check_pacing(struct rig *rig, struct contender *contender, const struct sample *sample,
                         struct schedule schedule, const char *calm, char *result, struct error *error) {
    int earlier_stops = contender->stops;
    if (rig_run(rig, contender, sample, schedule, result, error) != RUN_DONE ||
        !sample_check_same(sample, result, calm, error))
        return false;
    /* A variant forced on a shape that is not its own may have too few tiles to stop between. */
    if (schedule.pacing == YIELD_FIRST && contender == rig->table && contender->stops == earlier_stops)
        return fail(error, KILN_DEVICE_ERROR, "it never stopped");
    return true;
}

bool rig_check_sequence(struct rig *rig, struct contender *contender, const struct sample *sample,
                        const enum pacing *pacings, int pacing_count, int repeats) {
    char *calm = memory_copy(&rig->memory, COPY_FIRST, sample);
    char *result = memory_copy(&rig->memory, COPY_SECOND, sample);
    struct error error;
    enum run_outcome outcome =
        rig_run(rig, contender, sample, (struct schedule){ONE_BY_ONE, repeats}, calm, &error);
    bool sound =
        outcome == RUN_DONE && memory_judge(&rig->memory, sample, calm, sample_check_written, &error);
    if (!sound && outcome != RUN_UNFIT)
        rig_record(rig, contender, sample, false, &error);
    for (int i = 0; sound && i < pacing_count; i++) {
        bool ok = check_pacing(rig, contender, sample, (struct schedule){pacings[i], repeats}, calm, result,
                               &error);
        if (!ok)
            error_prefix(&error, "%s", PACING_NAMES[pacings[i]]);
        rig_record(rig, contender, sample, ok, &error);
    }
    return outcome != RUN_UNFIT;
}
