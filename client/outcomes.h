/* The failures among a connection's completed jobs, in bounded memory. Starts zeroed. */
#ifndef KILN_CLIENT_OUTCOMES_H
#define KILN_CLIENT_OUTCOMES_H

#include "protocol/error.h"

enum {
    OUTCOMES_KEPT = 1024
};

struct failure {
    uint64_t job;
    bool unreported;
    struct error error;
};

struct outcomes {
    uint64_t count;           /* of failures ever recorded */
    uint64_t forgotten;       /* the latest job whose failure was pushed out */
    struct failure held_back; /* the first of those that is still unreported */
    struct failure recent[OUTCOMES_KEPT];
};

/* Jobs come in rising order. */
void outcomes_record(struct outcomes *outcomes, uint64_t job, const struct error *error);

/* Fails as the completed job did. */
bool outcomes_report(struct outcomes *outcomes, uint64_t job, struct error *error);

/* Fails as the first job whose failure was not yet reported. */
bool outcomes_report_first(struct outcomes *outcomes, struct error *error);

#endif
