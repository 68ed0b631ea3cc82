#include "server/control/endpoint.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol/bounds.h"
#include "protocol/transport.h"

enum {
    PUBLIC_EXCHANGES = 8,
    /* NNG drops the pipe of a larger message with no reply. Up to here, a long request can be told why. */
    LARGEST_RECEIVED = 4 * LIMIT_REQUEST_BYTES,
};

struct exchange {
    struct endpoint *endpoint;
    nng_ctx context;
    nng_aio *aio;
    nng_msg *request;
    bool sending;
    struct letter arrival;
};

struct endpoint {
    struct endpoint_options options;
    struct ucred peer;
    struct sockaddr_un address;
    nng_socket socket;
    atomic_int pipes;     /* a private endpoint's count never falls */
    atomic_int peer_pipe; /* its id, once it is accepted */
    atomic_bool peer_left;
    bool closed;
    struct letter disposal;
    int exchange_count;
    struct exchange exchanges[];
};

static void receive(struct exchange *exchange) {
    exchange->sending = false;
    nng_ctx_recv(exchange->context, exchange->aio);
}

/* On one of NNG's threads. */
static void on_transfer(void *context) {
    struct exchange *exchange = context;
    int result = nng_aio_result(exchange->aio);
    if (!exchange->sending && result == 0) {
        exchange->request = nng_aio_get_msg(exchange->aio);
        mailbox_post(exchange->endpoint->options.mailbox, &exchange->arrival);
        return;
    }
    bool was_sending = exchange->sending;
    if (was_sending && result != 0)
        nng_msg_free(nng_aio_get_msg(exchange->aio));
    if (was_sending || (result != NNG_ECLOSED && result != NNG_ECANCELED))
        receive(exchange);
}

void endpoint_ignore(struct exchange *exchange) {
    nng_msg_free(exchange->request);
}

static void on_arrival(void *context) {
    struct exchange *exchange = context;
    const struct endpoint_options *options = &exchange->endpoint->options;
    if (exchange->endpoint->closed)
        endpoint_ignore(exchange);
    else
        options->handle(options->context, exchange, nng_msg_body(exchange->request),
                        nng_msg_len(exchange->request));
}

bool endpoint_asker(const struct exchange *exchange, uid_t *uid) {
    uint64_t found = 0;
    int result = nng_pipe_get_uint64(nng_msg_get_pipe(exchange->request), NNG_OPT_IPC_PEER_UID, &found);
    *uid = (uid_t)found;
    return result == 0;
}

void endpoint_reply(struct exchange *exchange, const void *reply, size_t size) {
    nng_msg *message = exchange->request;
    nng_msg_clear(message);
    if (nng_msg_append(message, reply, size) != 0)
        nng_msg_clear(message); /* an empty reply is an error to the client, where none would be a hang */
    exchange->sending = true;
    nng_aio_set_msg(exchange->aio, message);
    nng_ctx_send(exchange->context, exchange->aio);
}

static bool is_from(nng_pipe pipe, const struct ucred *peer) {
    uint64_t uid, pid;
    return nng_pipe_get_uint64(pipe, NNG_OPT_IPC_PEER_UID, &uid) == 0 && uid == peer->uid &&
           nng_pipe_get_uint64(pipe, NNG_OPT_IPC_PEER_PID, &pid) == 0 && pid == (uint64_t)peer->pid;
}

/* On one of NNG's threads. A pipe that is refused here is reported as removed too. */
static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *context) {
    struct endpoint *endpoint = context;
    if (!endpoint->options.peer) {
        if (event == NNG_PIPE_EV_REM_POST)
            endpoint->pipes--;
        else if (++endpoint->pipes > LIMIT_PUBLIC_PEERS)
            nng_pipe_close(pipe);
    } else if (event == NNG_PIPE_EV_ADD_PRE) {
        if (!is_from(pipe, &endpoint->peer) || ++endpoint->pipes > 1) {
            nng_pipe_close(pipe);
            return;
        }
        endpoint->peer_pipe = nng_pipe_id(pipe);
        unlink(endpoint->address.sun_path);
    } else if (nng_pipe_id(pipe) == endpoint->peer_pipe) {
        endpoint->peer_left = true;
    }
}

static int open_exchange(struct endpoint *endpoint, struct exchange *exchange) {
    exchange->endpoint = endpoint;
    exchange->arrival = (struct letter){.deliver = on_arrival, .context = exchange};
    int result = nng_aio_alloc(&exchange->aio, on_transfer, exchange);
    result = result ? result : nng_ctx_open(&exchange->context, endpoint->socket);
    if (result == 0)
        receive(exchange);
    return result;
}

static bool listen_on(struct endpoint *endpoint, struct error *error) {
    char url[sizeof "ipc://" + sizeof endpoint->address.sun_path];
    snprintf(url, sizeof url, "ipc://%s", endpoint->address.sun_path);
    int result = nng_rep0_open(&endpoint->socket);
    result = result ? result : nng_socket_set_size(endpoint->socket, NNG_OPT_RECVMAXSZ, LARGEST_RECEIVED);
    result = result ? result : nng_pipe_notify(endpoint->socket, NNG_PIPE_EV_ADD_PRE, on_pipe, endpoint);
    result = result ? result : nng_pipe_notify(endpoint->socket, NNG_PIPE_EV_REM_POST, on_pipe, endpoint);
    for (int i = 0; result == 0 && i < endpoint->exchange_count; i++)
        result = open_exchange(endpoint, &endpoint->exchanges[i]);
    result = result ? result : nng_listen(endpoint->socket, url, NULL, 0);
    kiln_status status = result == NNG_ENOFILES ? KILN_LIMIT_EXCEEDED
                         : result == NNG_ENOMEM ? KILN_OUT_OF_MEMORY
                                                : KILN_SYSTEM_ERROR;
    return result == 0 || fail(error, status, "cannot listen on %s: %s", url, nng_strerror(result));
}

bool endpoint_open(const struct endpoint_options *options, struct endpoint **endpoint, struct error *error) {
    int count = options->peer ? 1 : PUBLIC_EXCHANGES;
    struct endpoint *opened = calloc(1, sizeof *opened + (size_t)count * sizeof *opened->exchanges);
    if (!opened)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a control endpoint");
    opened->options = *options;
    opened->exchange_count = count;
    if (options->peer)
        opened->peer = *options->peer;
    if (!socket_address(options->dir->path, options->name, &opened->address, error) ||
        !listen_on(opened, error) || !socket_dir_publish(options->dir, options->name, error)) {
        endpoint_close(opened);
        return false;
    }
    *endpoint = opened;
    return true;
}

bool endpoint_peer_left(const struct endpoint *endpoint) {
    return endpoint->peer_left;
}

void endpoint_close(struct endpoint *endpoint) {
    endpoint->closed = true;
    for (int i = 0; i < endpoint->exchange_count; i++)
        nng_aio_stop(endpoint->exchanges[i].aio);
    nng_close(endpoint->socket);
    for (int i = 0; i < endpoint->exchange_count; i++)
        nng_aio_free(endpoint->exchanges[i].aio);
    /* Requests that already arrived are ahead of this letter. */
    endpoint->disposal = (struct letter){.deliver = free, .context = endpoint};
    mailbox_post(endpoint->options.mailbox, &endpoint->disposal);
}
