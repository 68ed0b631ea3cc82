/* Measurements that go into the store as they are made. Each does nothing that the evidence already has, and
 * nothing at all once the lab has closed. */
#ifndef KILN_TUNE_LAB_H
#define KILN_TUNE_LAB_H

#include <stdatomic.h>

#include "kernels/tune/judge.h"
#include "kernels/tune/tuning.h"

struct lab {
    const struct tuning *tuning;
    const struct store *store;
    struct evidence *evidence;
    struct tester *tester;
    const atomic_bool *is_interrupted;
    double deadline; /* on the tester's clock */

    bool is_lost;       /* the device is */
    struct error error; /* why the store cannot be written, unless its status is KILN_OK */
    int measurements;
    struct index_set verified; /* settings */
};

double lab_now(const struct lab *lab);
bool lab_is_open(const struct lab *lab);
void lab_record(struct lab *lab, json_t *record);

/* Adds the steps of the tuning's cells, and siblings and witnesses for those that a batch rule binds. */
void lab_add_steps(struct lab *lab);

/* Finds, checks and times the step's current row. False unless that is now a baseline. */
bool lab_baseline(struct lab *lab, struct step *step);
/* Checks the settings, and times those that pass briefly, beside the baseline. */
void lab_screen(struct lab *lab, struct step *step, const int *settings, int count);
/* The same with a full match, which adds to any that they have had. */
void lab_match(struct lab *lab, struct step *step, const int *settings, int count);
void lab_fingerprint(struct lab *lab, struct step *step, int setting);

/* Makes the measurements until the time `end`, and frees the list. */
void lab_fulfil(struct lab *lab, struct wants *wants, double end);

#endif
