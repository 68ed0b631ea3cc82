/* Connections to a whole daemon that runs on threads of this process, in a private folder, until the process
 * ends. Beside them it serves a bystander, whose buffer must stay as it is and out of their sight. */
#ifndef KILN_TESTS_FUZZ_SESSION_H
#define KILN_TESTS_FUZZ_SESSION_H

#include "protocol/requester.h"
#include "protocol/ring.h"
#include "protocol/values.h"

/* The daemon chooses ids, so inputs say HANDLE + n for a session's n-th buffer, from 1. Any other n below 256
 * stands for the bystander's. */
#define HANDLE UINT64_C(0x7f000000)

enum {
    SESSION_BUFFERS = 32,
    PATIENCE_MS = 240000
};

struct session {
    int tenant_fd, bell_fd;
    struct requester control;
    struct ring_segment *segment;
    struct ring submissions, completions;
    uint64_t submitted, completed, files_sent;
    uint64_t buffers[SESSION_BUFFERS];
    int buffer_count;
};

/* With a NULL `greeting`, it sends a plain one. Fails if the daemon refuses it. */
bool session_open(struct session *session, const void *greeting, size_t size, struct error *error);

/* Hangs up, waits until the daemon holds nothing more for it, and checks the bystander. */
void session_close(struct session *session);
void check_bystander(void);

/* Puts real ids in place of the handles, without moving any byte. */
void session_resolve(const struct session *session, unsigned char *data, size_t size);

/* Sends a file ahead, and returns its label, which counts from 1. */
uint64_t session_send_file(struct session *session, int fd);

/* A reply's result, which lasts until the next request, or NULL with the refusal. A buffer that it names gets
 * the next handle. With a NULL session, the request goes to control.sock. */
const msgpack_object *session_call(struct session *session, const void *request, size_t size,
                                   struct error *refusal);

/* Starts a request with `pairs` fields still to put. session_must sends it, and it must succeed. */
struct writer *start_request(const char *name, size_t pairs);
const msgpack_object *session_must(struct session *session, const struct writer *request);

/* Wakes the daemon, and takes and counts the completions of all that was submitted, which come in order.
 * False if the connection ends first. */
bool session_settle(struct session *session);

#endif
