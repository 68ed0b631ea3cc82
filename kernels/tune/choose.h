/* Choosing new rows from the evidence. Pure: no device is touched. */
#ifndef KILN_TUNE_CHOOSE_H
#define KILN_TUNE_CHOOSE_H

#include "kernels/tune/judge.h"

/* A row for each rung of the ladder, all with the region's conditions. */
struct rule {
    struct region region;
    struct ladder ladder;
};

/* Rules go before the starting rows, and the first that matches serves. Zero it first. */
struct rules {
    struct rule *items;
    int count;
};

/* Appends the family's rules. Each keeps the loss limit on every step in its region, whichever others stand
 * before it. A hopeful judge's wants get what these rules rest on. */
void choose_rules(const struct judge *judge, const struct family *family, struct rules *rules);

/* The setting that would serve the step. */
int rules_setting(const struct rules *rules, const struct step *step);

#endif
