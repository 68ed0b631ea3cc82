/* Which settings to try next on a step that has a baseline. */
#ifndef KILN_TUNE_CANDIDATES_H
#define KILN_TUNE_CANDIDATES_H

#include "kernels/tune/unit.h"

/* These give settings that it has not been timed with, most promising first. The caller frees the items. */

/* Every variant's fallbacks, the starting rows' settings and the winners of similar steps, less those that
 * lost badly on similar steps. */
struct index_set candidates_known(struct evidence *evidence, const struct step *step);

/* Its best settings with one knob changed, or with the knobs that won on similar steps. */
struct index_set candidates_near(struct evidence *evidence, const struct step *step);

/* The usable settings that it has been timed with, fastest first, with their scores. Gives their number. */
int step_ranking(const struct evidence *evidence, const struct step *step, struct ranked **ranking);

#endif
