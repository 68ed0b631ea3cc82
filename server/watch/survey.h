/* The list of metrics, and what their samples are collected from. The control thread only. */
#ifndef KILN_SERVER_WATCH_SURVEY_H
#define KILN_SERVER_WATCH_SURVEY_H

#include "server/daemon.h"
#include "server/watch/samples.h"
#include "server/watch/viewer.h"

struct survey {
    struct daemon *daemon;
    struct viewer viewer;
};

/* Each ends with one that has no name. The second needs weigh_tenants first. */
extern const struct metric DAEMON_METRICS[], TENANT_METRICS[];

#endif
