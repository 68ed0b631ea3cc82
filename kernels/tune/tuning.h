/* One request to tune. */
#ifndef KILN_TUNE_TUNING_H
#define KILN_TUNE_TUNING_H

#include "kernels/measure/cell_set.h"
#include "kernels/tune/store.h"
#include "kernels/tune/tester.h"

struct tuning {
    struct cell_set cells;
    double *priorities;        /* for each cell, such as the seconds spent on it; or NULL */
    struct index_set families; /* to tune, as indices in FAMILIES; all if it is empty */
    double loss_limit;
    double budget; /* seconds, or 0 for no limit */

    const char *tables_dir, *site_dir; /* the starting tables; site_dir may be NULL */
    bool keeps_start;                  /* those in the store stand instead, if it has any */

    bool (*open_tester)(const void *options, struct tester **tester, struct error *error);
    const void *tester_options;
    double silence_limit; /* seconds with no record, after which the device counts as hung */
    FILE *progress;       /* may be NULL */
};

static inline bool tuning_has_family(const struct tuning *tuning, const struct family *family) {
    for (int i = 0; i < tuning->families.count; i++)
        if (FAMILIES[tuning->families.items[i]] == family)
            return true;
    return tuning->families.count == 0;
}

/* Measures into the store, going on from what it holds. The device is opened in a child process, and in
 * another after each crash. SIGINT, SIGTERM or SIGHUP ends it after the measurement in hand, and a second one
 * at once; `interruption` gets that signal, or 0. Call it with no other thread running. */
bool tuning_measure(const struct tuning *tuning, const struct store *store, int *interruption,
                    struct error *error);

#endif
