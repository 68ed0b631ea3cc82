/* Keeps control.sock answering. NNG 1.5 stalls a listener for good after one broken handshake, so the
 * watchdog asks the endpoint for health as a client would, and reopens it when it is silent. */
#ifndef KILN_SERVER_CONTROL_WATCHDOG_H
#define KILN_SERVER_CONTROL_WATCHDOG_H

#include <uv.h>

#include "server/control/endpoint.h"

struct daemon;

struct watchdog {
    struct daemon *daemon;
    struct endpoint *endpoint; /* NULL if reopening failed */
    struct error outage;       /* why, or KILN_OK */
    uv_timer_t timer;
    uv_work_t probe;
    bool probing, answered;
    struct error silence;
};

bool watchdog_open(struct watchdog *watchdog, struct daemon *daemon, struct error *error);
void watchdog_close(struct watchdog *watchdog);

#endif
