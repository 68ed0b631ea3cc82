/* All the metrics that a viewer may see. The control thread only. */
#ifndef KILN_SERVER_WATCH_METRICS_H
#define KILN_SERVER_WATCH_METRICS_H

#include <stdio.h>

#include "server/watch/viewer.h"

/* A topic of start_query. */
bool start_metrics(struct request *request);

/* In Prometheus's text format. False if memory ran out. */
bool metrics_print(struct daemon *daemon, struct viewer viewer, FILE *out);

#endif
