/* An NNG REP socket whose requests arrive on the control thread. Each connection has its own, so that a
 * client that breaks its handshake or never reads its replies holds up nobody else. */
#ifndef KILN_SERVER_CONTROL_ENDPOINT_H
#define KILN_SERVER_CONTROL_ENDPOINT_H

#include "server/mailbox.h"
#include "server/socket_dir.h"

struct endpoint;
struct exchange; /* one request and its reply */

struct endpoint_options {
    const struct socket_dir *dir;
    const char *name;
    /* A private endpoint takes one pipe, from this peer, and one request at a time. NULL makes it public. */
    const struct ucred *peer;
    struct mailbox *mailbox;
    /* The request lives until endpoint_reply, which the handler must bring about. */
    void (*handle)(void *context, struct exchange *exchange, const void *request, size_t size);
    void *context;
};

bool endpoint_open(const struct endpoint_options *options, struct endpoint **endpoint, struct error *error);

/* Whether a private endpoint's peer has come and gone. */
bool endpoint_peer_left(const struct endpoint *endpoint);

/* Only when no reply is owed. The memory goes with the mailbox's next delivery. */
void endpoint_close(struct endpoint *endpoint);

/* The user who sent the request, by the kernel's record. False if that peer has gone. */
bool endpoint_asker(const struct exchange *exchange, uid_t *uid);

void endpoint_reply(struct exchange *exchange, const void *reply, size_t size);

/* In place of a reply, when the endpoint is about to close. */
void endpoint_ignore(struct exchange *exchange);

#endif
