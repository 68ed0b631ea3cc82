/* The command line of `kiln tune`. */
#ifndef KILN_TUNE_ARGUMENTS_H
#define KILN_TUNE_ARGUMENTS_H

#include <limits.h>

#include "kernels/tune/tuning.h"

struct tune_arguments {
    struct tuning tuning; /* its cells, priorities, families, loss limit and budget */
    struct engine_options engine;
    const char **stores;
    int store_count; /* at least 1 */
    const char *output;
    char site_dir[PATH_MAX];
    const char *named_site, *daemon_site; /* may be NULL */
    const char *reloader;                 /* the path of `kiln`, if that daemon is running */
    bool reuse, reselect, apply;
};

/* Reads the files that name cells too. Fails with KILN_INVALID_ARGUMENT when the command line is at fault. */
bool tune_arguments_parse(int argc, char **argv, struct tune_arguments *arguments, struct error *error);
/* Needed after a failure too. */
void tune_arguments_free(struct tune_arguments *arguments);

#endif
