/* The rig: runs samples on an engine's device, through the device interface alone, and keeps the score. */
#ifndef KILN_TESTS_RIG_H
#define KILN_TESTS_RIG_H

#include <string.h>

#include "kernels/table/engine.h"
#include "tests/kernels/memory.h"

enum {
    RIG_MAX_PENDING = 64
};

/* A variant with one setting of its knobs, or the table's own choice. */
struct contender {
    const struct variant *variant; /* NULL for the table */
    struct knob_values knobs;
    struct variant_text label;
    int passed, failed, stops;
};

struct rig_options {
    bool only_fallbacks;  /* of each variant's settings */
    const char *variants; /* a glob for the names of variants and "table"; NULL for all */
    int time_limit;       /* seconds after which a wait counts as a hang; 0 for 30 */
    int most_rows;        /* of a call that a variant is forced on; 0 for no limit */
    int most_weights;     /* elements of a matrix in the invariance checks; 0 for no limit */
    bool quick;           /* about a tenth of the work, for sanitizers */
    bool verbose;         /* names each run before it starts, to find one that crashes */
    bool silent;          /* failures are expected: count them without a word */
};

struct rig {
    struct rig_options options;
    struct engine *engine;
    struct device *device;
    struct queue *queue;
    struct rig_memory memory;
    struct contender *contenders;
    int contender_count;
    struct contender *table; /* among them, or NULL when the glob leaves it out */
    struct sample *pending[RIG_MAX_PENDING];
    int pending_count;
    int runs_left_out; /* for most_rows */
};

/* The engine must outlive the rig. */
struct rig *rig_create(struct engine *engine, const struct rig_options *options);
void rig_destroy(struct rig *rig);

enum pacing {
    BACK_TO_BACK,   /* one flush, at the end */
    ONE_BY_ONE,     /* each launch finishes before the next is queued */
    YIELD_FIRST,    /* a yield is requested before every start and resumption */
    YIELD_LATE,     /* a yield is requested while launches run */
    REPLAYED,       /* back to back, and each pass over the calls is one graph where the device has them */
    REPLAYED_YIELD, /* the same until a yield, which is requested beforehand */
};

struct schedule {
    enum pacing pacing;
    int repeats; /* further passes over the sample's calls */
};

enum run_outcome {
    RUN_DONE,
    RUN_UNFIT, /* the variant does not fit the first call; the table serves later calls that it does not fit
                */
    RUN_FAILED /* with KILN_BAD_INDEX, `result` is there and the guards held */
};

/* Uploads a filled sample, runs it with garbage in its scratch and cursors, and reads the image back into
 * `result`. Checks the guards of those two, but not `result`. A lost device ends the process. */
enum run_outcome rig_run(struct rig *rig, struct contender *contender, const struct sample *sample,
                         struct schedule schedule, char *result, struct error *error);

/* contenders.c */

void rig_add_contenders(struct rig *rig);
/* Counts one check, and prints a failure. `sample` may be NULL. */
void rig_record(struct rig *rig, struct contender *contender, const struct sample *sample, bool ok,
                const struct error *error);
/* Prints a line for each contender and the totals. True when something ran and nothing failed. */
bool rig_report(const struct rig *rig);

/* cases.c */

/* Checks every contender that fits against the `expected` of a filled sample. */
void rig_check_case(struct rig *rig, const struct sample *sample);
/* Takes a sample that is not yet filled, and checks it against its op's reference by rig_finish_cases. */
void rig_add_case(struct rig *rig, struct sample *sample);
void rig_finish_cases(struct rig *rig);

/* sequences.c */

/* Checks that each schedule gives the bits that ONE_BY_ONE gives. Returns false when the contender is unfit.
 */
bool rig_check_sequence(struct rig *rig, struct contender *contender, const struct sample *sample,
                        const enum pacing *pacings, int pacing_count, int repeats);

/* Whether its matrix and dot instructions take subnormal f16 inputs for zero, which no mode changes. */
static inline bool rig_flushes_f16_inputs(const struct rig *rig) {
    return strcmp(rig->device->info.arch, "gfx90a") == 0;
}

#endif
