/* The dispatcher's loop and its state. dispatcher.c starts it and brings it the control thread's calls. Once
 * it runs, these functions are for its own thread. */
#ifndef KILN_SERVER_DISPATCH_LOOP_H
#define KILN_SERVER_DISPATCH_LOOP_H

#include "server/dispatch/dispatcher.h"
#include "server/dispatch/runner.h"

struct dispatcher {
    pthread_t thread;
    struct mailbox inbox, *outbox;
    int epoll_fd;
    struct runner runner;
    int64_t spin_ns, device_spin_ns, nap_ns, alert_ns;
    bool poll_does_work;
    LIST_HEAD(, lane) lanes, awake;
    size_t sleepers;
    int awake_count, spare_cores;
    int64_t now, last_moved, last_bell_check;
    _Atomic int64_t last_progress;
    bool stopping, draining;
    struct letter stop, drain, check, interruption, settings, *settled, *drained, *lost;
    struct table_offer {
        struct letter letter, *answer;
        struct table *table;
        struct error *error;
    } offer;
    struct error fault; /* KILN_OK until the device is lost */
};

/* The thread's body: serves the dispatcher's lanes until it is `stopping`. */
void *loop_run(void *context);

void loop_wake(struct lane *lane);

/* When `fd` is readable, the lane is woken, or with NULL the inbox is read. */
bool loop_watch(struct dispatcher *dispatcher, int fd, struct lane *lane, struct error *error);

void loop_set_pace(struct dispatcher *dispatcher, const struct config *config);

#endif
