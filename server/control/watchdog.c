#include "server/control/watchdog.h"

#include "protocol/clock.h"
#include "protocol/requester.h"
#include "protocol/transport.h"
#include "server/control/request.h"
#include "server/daemon.h"
#include "server/descriptors.h"
#include "server/log.h"

enum {
    PROBE_TIMEOUT_MS = 1000
};

static void schedule_probe(struct watchdog *watchdog);

static bool open_endpoint(struct watchdog *watchdog, struct error *error) {
    struct daemon *daemon = watchdog->daemon;
    const struct endpoint_options options = {&daemon->dir,     CONTROL_SOCKET,       NULL,
                                             &daemon->mailbox, request_serve_public, daemon};
    return endpoint_open(&options, &watchdog->endpoint, error);
}

static void close_endpoint(struct watchdog *watchdog) {
    if (watchdog->endpoint)
        endpoint_close(watchdog->endpoint);
    watchdog->endpoint = NULL;
}

/* On libuv's pool, one at a time. */
static void probe(uv_work_t *work) {
    static char message[LIMIT_REPLY_BYTES];
    struct watchdog *watchdog = work->data;
    struct requester requester;
    struct writer writer;
    size_t size;
    int64_t deadline = deadline_after(PROBE_TIMEOUT_MS);
    writer_init(&writer, message, sizeof message);
    put_map(&writer, NULL, 2);
    put_text(&writer, "request", "query");
    put_text(&writer, "topic", "health");
    watchdog->answered =
        requester_open(&requester, watchdog->daemon->dir.path, CONTROL_SOCKET, deadline,
                       &watchdog->silence) &&
        requester_call(&requester, message, writer.size, message, &size, deadline, &watchdog->silence);
    close_fd(&requester.fd);
}

/* NNG 1.5 never closes the sockets of peers that dialed during a stall, so stall after stall would use up the
 * descriptors that connections need. */
static void reopen_endpoint(struct watchdog *watchdog) {
    const struct daemon *daemon = watchdog->daemon;
    bool was_open = watchdog->endpoint != NULL;
    if (was_open)
        log_line("reopening " CONTROL_SOCKET ": %s", watchdog->silence.message);
    close_endpoint(watchdog);
    if (descriptors_to_spare(daemon->connection_limit - daemon->connection_count, &watchdog->outage) &&
        open_endpoint(watchdog, &watchdog->outage)) {
        watchdog->outage.status = KILN_OK;
        return;
    }
    error_prefix(&watchdog->outage, CONTROL_SOCKET " is closed");
    if (was_open)
        log_line("%s", watchdog->outage.message);
}

static void after_probe(uv_work_t *work, int status) {
    (void)status;
    struct watchdog *watchdog = work->data;
    watchdog->probing = false;
    if (uv_is_closing((uv_handle_t *)&watchdog->timer)) {
        close_endpoint(watchdog);
        return;
    }
    if (!watchdog->answered)
        reopen_endpoint(watchdog);
    schedule_probe(watchdog);
}

static void start_probe(uv_timer_t *timer) {
    struct watchdog *watchdog = timer->data;
    watchdog->probing = true;
    uv_queue_work(timer->loop, &watchdog->probe, probe, after_probe);
}

static void schedule_probe(struct watchdog *watchdog) {
    uv_timer_start(&watchdog->timer, start_probe, watchdog->daemon->resources.config->watchdog_ms, 0);
}

bool watchdog_open(struct watchdog *watchdog, struct daemon *daemon, struct error *error) {
    *watchdog = (struct watchdog){.daemon = daemon};
    if (!open_endpoint(watchdog, error))
        return false;
    uv_timer_init(&daemon->loop, &watchdog->timer);
    watchdog->timer.data = watchdog->probe.data = watchdog;
    schedule_probe(watchdog);
    return true;
}

void watchdog_close(struct watchdog *watchdog) {
    uv_close((uv_handle_t *)&watchdog->timer, NULL);
    if (!watchdog->probing)
        close_endpoint(watchdog);
}
