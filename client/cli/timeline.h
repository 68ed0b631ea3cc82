/* Writes the daemon's trace events in Chrome's JSON trace format, which Perfetto opens. */
#ifndef KILN_CLI_TIMELINE_H
#define KILN_CLI_TIMELINE_H

#include <jansson.h>
#include <stdio.h>

struct timeline {
    FILE *out;
    json_t *tracks; /* by connection: its `name`, and `until` when it is drawn */
    json_t *passes; /* the members of those that have not ended */
    size_t written, jobs;
};

struct timeline timeline_begin(FILE *out, const char *device);

/* In the daemon's order. An event of an unknown kind is passed over. */
void timeline_add(struct timeline *timeline, const json_t *event);

void timeline_end(struct timeline *timeline);

#endif
