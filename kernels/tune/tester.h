/* What the search needs of a device: running one step of a cell with a chosen setting, while the starting
 * tables serve the cell's other steps. */
#ifndef KILN_TUNE_TESTER_H
#define KILN_TUNE_TESTER_H

#include "kernels/table/engine.h"
#include "kernels/tune/evidence.h"

enum {
    TESTER_MOST_SETTINGS = 16 /* in a match */
};

/* Settings name their variants as the evidence describes them. `why` explains any outcome but OUTCOME_PASSED.
 * After OUTCOME_CRASHED the device is lost. */
struct tester {
    const struct device *device;
    const struct table *table; /* the starting tables with the real variants, once begun; may be NULL */

    bool (*begin)(struct tester *tester, json_t *start, struct error *error);
    /* Holds the result against the reference. `seconds` gets a rough time. */
    enum outcome (*check)(struct tester *tester, const struct step *step, const struct setting *setting,
                          double *seconds, struct error *why);
    /* The check that a daemon makes of a row's setting, on small and awkward problems. */
    enum outcome (*verify)(struct tester *tester, const struct setting *setting, struct error *why);
    enum outcome (*fingerprint)(struct tester *tester, const struct step *step, const struct setting *setting,
                                uint64_t *bits, struct error *why);
    /* Fills match->seconds. `settings` is the evidence's list. */
    enum outcome (*time)(struct tester *tester, const struct step *step, const struct setting *settings,
                         const struct match *match, double lap_seconds, struct error *why);
    double (*now)(struct tester *tester); /* in seconds */
    void (*close)(struct tester *tester);
};

/* `options` is a struct engine_options. */
bool device_tester_open(const void *options, struct tester **tester, struct error *error);

#endif
