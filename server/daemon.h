/* The daemon: its parts, and its life from start to exit. Everything here is the control thread's. */
#ifndef KILN_SERVER_DAEMON_H
#define KILN_SERVER_DAEMON_H

#include "protocol/bounds.h"
#include "server/control/acceptor.h"
#include "server/control/watchdog.h"
#include "server/dispatch/dispatcher.h"
#include "server/janitor.h"
#include "server/recovery/sentry.h"
#include "server/reloader.h"
#include "server/socket_dir.h"
#include "server/watch/http.h"
#include "server/weights/uploader.h"

enum daemon_stage {
    STAGE_SERVING,
    STAGE_DRAINING, /* jobs already submitted may finish */
    STAGE_CLOSING,  /* connections are being closed */
    STAGE_CLOSED,
};

struct daemon {
    uv_loop_t loop;
    struct mailbox mailbox;
    struct socket_dir dir;
    struct resources resources;
    struct dispatcher *dispatcher;
    struct janitor janitor;
    struct catalog catalog;
    struct uploader uploader;
    struct acceptor acceptor;
    struct watchdog watchdog;
    struct reloader reloader;
    struct sentry sentry;
    struct http http;

    struct tenants tenants;
    LIST_HEAD(, connection) connections;
    uint64_t connection_count, connection_limit, connections_made;
    _Atomic uint64_t request_errors[STATS_STATUSES], greeting_errors[STATS_STATUSES];
    int64_t started;
    enum daemon_stage stage;
    struct error farewell; /* why it is leaving */

    uv_poll_t mail, signals;
    int signals_fd;
    uv_timer_t deadline;
    struct letter drained, device_lost;
    char reply[LIMIT_REPLY_BYTES];
};

/* Serves until it is told to stop. Fails if it cannot start, or if the device is lost and it may not
 * restart. The caller has blocked control_signals. */
bool daemon_run(const struct config_source *source, const struct config *config, struct error *error);

/* For a connection to call as it goes. */
void daemon_connection_gone(struct daemon *daemon);

#endif
