#include "server/watch/http.h"

#include <stdlib.h>
#include <string.h>

enum {
    BACKLOG = 128,
    TICK_MS = 1000,
    MOST_DISCARDED_BYTES = 64 << 10,
};

static void admit(struct http *http);

static void on_closed(uv_handle_t *socket) {
    struct http_peer *peer = socket->data;
    struct http *http = peer->http;
    peer->http = NULL;
    if (http->one_waits && !uv_is_closing((uv_handle_t *)&http->listener))
        admit(http);
}

static void dismiss(struct http_peer *peer) {
    if (!uv_is_closing((uv_handle_t *)&peer->socket))
        uv_close((uv_handle_t *)&peer->socket, on_closed);
}

/* Closing with input unread would reset the connection and lose the response, so the peer closes first. */
static void on_written(uv_write_t *write, int status) {
    struct http_peer *peer = write->handle->data;
    free(peer->body);
    peer->body = NULL;
    if (status != 0 || peer->has_finished || uv_shutdown(&peer->shutdown, write->handle, NULL) != 0)
        dismiss(peer);
}

static const char *phrase(enum http_status status) {
    switch (status) {
    case HTTP_OK:
        return "OK";
    case HTTP_BAD_REQUEST:
        return "Bad Request";
    case HTTP_NOT_FOUND:
        return "Not Found";
    case HTTP_METHOD_NOT_ALLOWED:
        return "Method Not Allowed";
    case HTTP_REQUEST_TOO_LARGE:
        return "Request Header Fields Too Large";
    case HTTP_UNAVAILABLE:
        return "Service Unavailable";
    default:
        return "Internal Server Error";
    }
}

static bool head_is_whole(const struct http_peer *peer) {
    return memmem(peer->request, peer->received, "\n\r\n", 3) ||
           memmem(peer->request, peer->received, "\n\n", 2);
}

/* Only the first line counts. */
static enum http_status route(struct http_peer *peer, FILE *body, const char **type) {
    if (!head_is_whole(peer)) {
        fprintf(body, "a request may take %d bytes\n", HTTP_REQUEST_BYTES);
        return HTTP_REQUEST_TOO_LARGE;
    }
    char *rest = peer->request;
    rest[strcspn(rest, "\r\n")] = '\0';
    const char *method = strsep(&rest, " ");
    char *target = strsep(&rest, " ");
    if (!rest || strncmp(rest, "HTTP/1.", strlen("HTTP/1.")) != 0) {
        fputs("this is no HTTP/1 request\n", body);
        return HTTP_BAD_REQUEST;
    }
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        fputs("the method must be GET or HEAD\n", body);
        return HTTP_METHOD_NOT_ALLOWED;
    }
    return peer->http->handle(peer->http->context, strsep(&target, "?"), body, type);
}

static bool answer(struct http_peer *peer) {
    const char *type = "text/plain; charset=utf-8";
    bool wants_body = strncmp(peer->request, "HEAD ", strlen("HEAD ")) != 0;
    size_t size = 0;
    FILE *body = open_memstream(&peer->body, &size);
    if (!body)
        return false;
    enum http_status status = route(peer, body, &type);
    bool whole = !ferror(body);
    whole &= fclose(body) == 0;
    int head_size =
        snprintf(peer->head, sizeof peer->head,
                 "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nAllow: GET, HEAD\r\n"
                 "Connection: close\r\n\r\n",
                 status, phrase(status), type, size);
    const uv_buf_t parts[] = {{peer->head, (size_t)head_size}, {peer->body, size}};
    if (whole && uv_write(&peer->write, (uv_stream_t *)&peer->socket, parts, 1 + wants_body, on_written) == 0)
        return true;
    free(peer->body);
    peer->body = NULL;
    return false;
}

static void lend_room(uv_handle_t *socket, size_t wanted, uv_buf_t *room) {
    struct http_peer *peer = socket->data;
    size_t used = peer->answered ? 0 : peer->received;
    (void)wanted;
    *room = (uv_buf_t){peer->request + used, HTTP_REQUEST_BYTES - used};
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *room) {
    struct http_peer *peer = socket->data;
    (void)room;
    if (size == UV_EOF && peer->body) {
        peer->has_finished = true;
        return;
    }
    if (size < 0 || (peer->received += (size_t)size) > MOST_DISCARDED_BYTES) {
        dismiss(peer);
        return;
    }
    if (peer->answered || (peer->received < HTTP_REQUEST_BYTES && !head_is_whole(peer)))
        return;
    peer->answered = true;
    if (!answer(peer))
        dismiss(peer);
}

static void on_tick(uv_timer_t *tick) {
    struct http *http = tick->data;
    bool has_peers = false;
    for (struct http_peer *peer = http->peers; peer < http->peers + HTTP_PEERS; peer++) {
        has_peers |= peer->http != NULL;
        if (peer->http && uv_now(tick->loop) - peer->arrived_ms >= HTTP_PEER_MS)
            dismiss(peer);
    }
    if (!has_peers)
        uv_timer_stop(tick);
}

/* libuv takes no further connection until this one is accepted. */
static void admit(struct http *http) {
    struct http_peer *peer = http->peers, *oldest = peer;
    for (; peer < http->peers + HTTP_PEERS && peer->http; peer++)
        oldest = peer->number < oldest->number ? peer : oldest;
    http->one_waits = peer == http->peers + HTTP_PEERS;
    if (http->one_waits) {
        dismiss(oldest);
        return;
    }
    uv_loop_t *loop = http->listener.loop;
    *peer = (struct http_peer){.http = http, .number = ++http->arrivals, .arrived_ms = uv_now(loop)};
    uv_tcp_init(loop, &peer->socket);
    peer->socket.data = peer;
    if (uv_accept((uv_stream_t *)&http->listener, (uv_stream_t *)&peer->socket) != 0 ||
        uv_read_start((uv_stream_t *)&peer->socket, lend_room, on_read) != 0)
        dismiss(peer);
    if (!uv_is_active((uv_handle_t *)&http->tick))
        uv_timer_start(&http->tick, on_tick, TICK_MS, TICK_MS);
}

static void on_connection(uv_stream_t *listener, int status) {
    if (status == 0)
        admit(listener->data);
}

bool http_open(struct http *http, uv_loop_t *loop, const union address *address, http_handler *handle,
               void *context, struct error *error) {
    union address bound = *address;
    int size = sizeof bound;
    http->handle = handle;
    http->context = context;
    uv_timer_init(loop, &http->tick);
    uv_tcp_init(loop, &http->listener);
    http->tick.data = http->listener.data = http;
    int result = uv_tcp_bind(&http->listener, &address->any, 0);
    result = result ? result : uv_listen((uv_stream_t *)&http->listener, BACKLOG, on_connection);
    result = result ? result : uv_tcp_getsockname(&http->listener, &bound.any, &size);
    address_format(&bound, http->address);
    return result == 0 ||
           fail(error, KILN_SYSTEM_ERROR, "cannot listen on %s: %s", http->address, uv_strerror(result));
}
