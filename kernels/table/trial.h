/* The record of variants whose first run never ended well: one name a line. A name goes in before its variant
 * is first launched and comes out afterwards, so what a start finds there crashed or hung an earlier process.
 */
#ifndef KILN_KERNELS_TRIAL_H
#define KILN_KERNELS_TRIAL_H

#include <sys/types.h>

#include "protocol/error.h"

/* With a NULL path these keep no record. */
bool trial_lists(const char *path, const char *name);

/* `mark` is for trial_end, which may be called even if this fails. */
bool trial_begin(const char *path, const char *name, off_t *mark, struct error *error);
void trial_end(const char *path, off_t mark);

#endif
