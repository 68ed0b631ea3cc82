/* A line that says how far tuning is: redrawn on a terminal, and otherwise repeated now and then. */
#ifndef KILN_TUNE_PROGRESS_H
#define KILN_TUNE_PROGRESS_H

#include <stdbool.h>
#include <stdio.h>

/* Times are seconds on one clock. */
struct progress {
    FILE *stream; /* may be NULL */
    double start, deadline, shown;
    bool is_drawn;
};

/* `fraction` is of the whole work. */
void progress_show(struct progress *progress, double now, double fraction, const char *pass, int done,
                   int total);
/* Leaves the cursor at the start of an empty line. */
void progress_clear(struct progress *progress);

#endif
