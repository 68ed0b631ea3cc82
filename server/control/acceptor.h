/* Listens on tenant.sock, and turns visitors that greet it properly into connections. */
#ifndef KILN_SERVER_CONTROL_ACCEPTOR_H
#define KILN_SERVER_CONTROL_ACCEPTOR_H

#include <sys/queue.h>
#include <uv.h>

#include "protocol/error.h"

enum {
    ACCEPTOR_MAX_VISITORS = 256 /* past this, the one that has been silent longest is sent away */
};

struct daemon;

struct acceptor {
    struct daemon *daemon;
    int fd, spare_fd; /* the spare makes room to tell a client that descriptors have run out */
    uv_poll_t poll;
    uv_timer_t tick; /* runs only while there are visitors, or after accepting failed */
    TAILQ_HEAD(, visitor) visitors;
    int visitor_count;
};

/* `listener_fd` is the socket that a restart kept open, or -1. */
bool acceptor_open(struct acceptor *acceptor, struct daemon *daemon, int listener_fd, struct error *error);
void acceptor_close(struct acceptor *acceptor);

#endif
