/* /healthz and /metrics. */
#ifndef KILN_SERVER_WATCH_PAGES_H
#define KILN_SERVER_WATCH_PAGES_H

#include "protocol/error.h"

struct daemon;

/* Opens daemon->http, if the configuration asks for it. */
bool pages_open(struct daemon *daemon, struct error *error);

#endif
