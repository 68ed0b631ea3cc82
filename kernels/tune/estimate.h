/* From a step's samples to how its settings compare with its current row. */
#ifndef KILN_TUNE_ESTIMATE_H
#define KILN_TUNE_ESTIMATE_H

#include "kernels/tune/evidence.h"

/* A far slower row responds to the device's clocks in a way of its own: on an H100, throttling cost one 15%
 * and its rivals 3%. It cannot rank them across matches. So the best of those that are this far ahead plays
 * in every match, and the others are ranked against it. */
#define FAR_AHEAD 0.15

/* Sets the timings of each of the step's trials. */
void estimate_trials(const struct evidence *evidence, struct step *step);

#endif
