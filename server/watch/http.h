/* A small HTTP listener for monitors: one GET or HEAD on each connection. NNG's own server would keep an idle
 * peer for ever. It runs on the control thread, never waits for a peer, and ends when the loop's handles are
 * closed. */
#ifndef KILN_SERVER_WATCH_HTTP_H
#define KILN_SERVER_WATCH_HTTP_H

#include <stdio.h>
#include <uv.h>

#include "server/watch/address.h"

enum {
    HTTP_PEERS = 16, /* a further one takes the place of the oldest */
    HTTP_REQUEST_BYTES = 8 << 10,
    HTTP_PEER_MS = 10000, /* from connecting to the end of the response */
};

enum http_status {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_REQUEST_TOO_LARGE = 431,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

/* Writes the body, and may replace *type, which is plain text. The path has no query. */
typedef enum http_status http_handler(void *context, const char *path, FILE *body, const char **type);

struct http_peer {
    struct http *http; /* NULL while its place is free */
    uv_tcp_t socket;
    uv_write_t write;
    uv_shutdown_t shutdown;
    uint64_t number, arrived_ms;
    size_t received;
    bool answered, has_finished; /* the second: it will send no more */
    char *body;                  /* while it is being sent */
    char head[256], request[HTTP_REQUEST_BYTES + 1];
};

/* Starts zeroed. */
struct http {
    address_text address; /* as it is bound, or empty */
    http_handler *handle;
    void *context;
    uv_tcp_t listener;
    uv_timer_t tick; /* runs only while there are peers */
    bool one_waits;  /* for a place */
    uint64_t arrivals;
    struct http_peer peers[HTTP_PEERS];
};

bool http_open(struct http *http, uv_loop_t *loop, const union address *address, http_handler *handle,
               void *context, struct error *error);

#endif
