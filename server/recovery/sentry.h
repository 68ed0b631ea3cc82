/* A thread that watches the device, the dispatcher and the control loop. It restarts the daemon if one hangs,
 * and feeds systemd's watchdog while the last two answer. */
#ifndef KILN_SERVER_RECOVERY_SENTRY_H
#define KILN_SERVER_RECOVERY_SENTRY_H

#include "server/dispatch/dispatcher.h"
#include "server/recovery/pulse.h"

/* Zero it. */
struct sentry {
    const struct resources *resources;
    struct dispatcher *dispatcher;
    pthread_t thread;
    int stop_fd;
    bool started;
    _Atomic int64_t hang_ns;

    /* Its thread's */
    struct pulse control, dispatch;
    int64_t watchdog_ns, last_progress, stalled_ns;
};

bool sentry_start(struct sentry *sentry, const struct resources *resources, struct dispatcher *dispatcher,
                  struct mailbox *control, struct error *error);

void sentry_configure(struct sentry *sentry, const struct config *config);

/* Before the dispatcher stops. The struct must last as long as both mailboxes. */
void sentry_stop(struct sentry *sentry);

#endif
