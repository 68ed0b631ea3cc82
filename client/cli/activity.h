/* What the daemon did between two readings of its counters: the content of `kiln top`. */
#ifndef KILN_CLI_ACTIVITY_H
#define KILN_CLI_ACTIVITY_H

#include "client/cli/daemon.h"

/* The caller releases both results with json_decref. docs/monitoring.md has the second's fields. */
bool activity_read(kiln_client *client, json_t **reading, struct error *error);
json_t *activity_between(const json_t *before, const json_t *after);

#endif
