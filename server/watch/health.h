/* Whether the daemon serves, and what is wrong with it. The control thread only. */
#ifndef KILN_SERVER_WATCH_HEALTH_H
#define KILN_SERVER_WATCH_HEALTH_H

#include "protocol/error.h"

enum health_state {
    HEALTH_READY,
    HEALTH_DEGRADED, /* it still takes work */
    HEALTH_DRAINING,
    HEALTH_STATES
};

enum {
    HEALTH_MOST_REASONS = 32
};

/* Variants are disabled on another thread, so an answer that counts and then lists them works from this. */
struct health {
    enum health_state state;
    size_t reason_count;
    struct error reasons[HEALTH_MOST_REASONS];
};

extern const char *const HEALTH_NAMES[HEALTH_STATES];

struct daemon;

void health_examine(const struct daemon *daemon, struct health *health);

#endif
