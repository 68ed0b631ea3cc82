/* A connection: one client process's socket, private endpoint and lane. It ends when the socket closes or the
 * process dies. The control thread only. */
#ifndef KILN_SERVER_CONTROL_CONNECTION_H
#define KILN_SERVER_CONTROL_CONNECTION_H

#include "server/control/request.h"
#include "server/dispatch/lane.h"

struct connection {
    struct daemon *daemon;
    LIST_ENTRY(connection) link;
    struct ucred peer;
    char process_name[PROCESS_NAME_SIZE]; /* when it connected: any bytes, or none if /proc hides it */
    struct tenant *tenant;
    struct endpoint *endpoint;
    struct lane *lane;
    struct request request;
    /* A forked child may keep the socket open, so the process is watched too where the kernel allows. */
    struct watch {
        int fd;
        uv_poll_t poll;
    } socket, process;
    bool closing;
    bool hung_up; /* it is closing because its socket did, or its process died */
    int holds;    /* by the lane, each libuv handle, and a request in progress */
    uv_timer_t grace;
    uint64_t grace_end_ms;
    struct letter detached;
};

/* Welcomes a client whose greeting was accepted. Takes the socket only on success. */
bool connection_open(struct daemon *daemon, const struct claim *claim, struct error *error);

/* Starts to close it, unless that has begun. `reason`, if not NULL, reaches the client. */
void connection_close(struct connection *connection, const struct error *reason);

/* Dropping the last hold frees the connection. */
void connection_hold(struct connection *connection);
void connection_drop(struct connection *connection);

/* Tells the present trace, if there is one, who it is. */
void connection_trace(const struct connection *connection);

/* Takes the memfd that the client sent ahead under this label, closing any that came before it. */
bool connection_take_memfd(struct connection *connection, uint64_t label, int *fd, struct error *error);

#endif
