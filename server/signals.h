/* The signals that steer the daemon. Every thread blocks them for life and the loop reads them from a
 * descriptor, so one that comes during the start, a restart or the last clean-up kills nothing. */
#ifndef KILN_SERVER_SIGNALS_H
#define KILN_SERVER_SIGNALS_H

#include <signal.h>

static inline sigset_t control_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    return set;
}

#endif
