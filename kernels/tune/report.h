/* What tuning changed, for people. */
#ifndef KILN_TUNE_REPORT_H
#define KILN_TUNE_REPORT_H

#include "kernels/tune/choose.h"
#include "kernels/tune/tuning.h"

/* Prints each given cell before and after, the settings that failed, and a summary. */
void report_print(FILE *stream, const struct evidence *evidence, const struct tuning *tuning,
                  const struct rules *rules);

#endif
