/* The order in which things are measured. */
#ifndef KILN_TUNE_SEARCH_H
#define KILN_TUNE_SEARCH_H

#include "kernels/tune/lab.h"

/* Measures until nothing promising is left or the lab closes. Whenever that is, the evidence supports the
 * rows that have been found so far. */
void search_run(struct lab *lab);

#endif
