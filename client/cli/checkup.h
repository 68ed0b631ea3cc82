/* Gathers the findings of `kiln doctor` from child processes, so that no check can hang or crash it. */
#ifndef KILN_CLI_CHECKUP_H
#define KILN_CLI_CHECKUP_H

#include "client/cli/daemon.h"
#include "protocol/finding.h"

struct checkup {
    const struct arguments *arguments;
    json_t *findings, *facts; /* an array of objects; an object of texts */
    int failures;
};

struct examination {
    /* Runs in the child, and reports as protocol/finding.h says. */
    void (*work)(const struct checkup *checkup, const void *context);
    const void *context;
    /* If the child dies, or is silent for that long or --seconds, this check fails with this advice. */
    const char *check, *advice;
    double seconds;
};

/* Both print what they add, unless JSON is wanted. */
void checkup_run(struct checkup *checkup, const struct examination *examination);
void checkup_add(struct checkup *checkup, const char *verdict, const char *check, const char *detail,
                 const char *advice);

/* Works for an examination. The first gives the fact "device" if a daemon serves, and the second has
 * it multiply. */
void examine_daemon(const struct checkup *checkup, const void *unused);
void examine_computation(const struct checkup *checkup, const void *unused);

#endif
