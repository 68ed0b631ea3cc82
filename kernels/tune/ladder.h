/* The ladders that are worth offering to a unit. */
#ifndef KILN_TUNE_LADDER_H
#define KILN_TUNE_LADDER_H

#include "kernels/tune/judge.h"

/* Zero it first. */
struct ladders {
    struct ladder *items;
    int count;
};

/* Appends those that gain on the unit and are not there yet: for a step, each such setting, and for a group,
 * the best of each order of summation. */
void ladders_propose(const struct judge *judge, const struct unit *unit, struct ladders *ladders);

/* What its rows must gain. */
double ladder_cost(const struct ladder *ladder);

#endif
