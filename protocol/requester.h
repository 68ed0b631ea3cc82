/* The REQ side of NNG's req/rep over ipc, on a plain socket: NNG itself starts threads and aborts after fork.
 * It never resends or reconnects. One thread at a time. */
#ifndef KILN_PROTOCOL_REQUESTER_H
#define KILN_PROTOCOL_REQUESTER_H

#include "protocol/error.h"

struct requester {
    int fd; /* -1 when closed */
    uint32_t request_id;
};

bool requester_open(struct requester *requester, const char *dir, const char *name, int64_t deadline,
                    struct error *error);

/* `reply` holds LIMIT_REPLY_BYTES, and may be the request's memory. A failure closes the requester, except
 * for a timeout before the reply began: the next call passes over that late reply. */
bool requester_call(struct requester *requester, const void *request, size_t request_size, void *reply,
                    size_t *reply_size, int64_t deadline, struct error *error);

#endif
