/* The client's side of the rings. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "client/client.h"
#include "protocol/clock.h"
#include "protocol/transport.h"

_Static_assert((int)KILN_CHAIN == (int)ENTRY_CHAIN, "request flags are entry flags");

/* About 30 years, which keeps the sum with any clock in range. */
#define LONGEST_DEADLINE_US UINT64_C(1000000000000000)

static bool damaged(kiln_client *client) {
    if (client->end.status == KILN_OK)
        error_set(&client->end, KILN_BAD_MESSAGE, "the connection's rings were overwritten");
    return client_lost(client);
}

static bool accept_completion(kiln_client *client, struct entry_header header,
                              const struct completion *completion) {
    const size_t fixed = offsetof(struct completion, message);
    if (header.kind != ENTRY_COMPLETION || header.size < fixed ||
        completion->message_size > header.size - fixed || completion->job != client->completed + 1)
        return false;
    if (++client->completed <= client->last_cancelled)
        cancellation_clear(&client->segment->cancellations, client->completed);
    if (completion->status != KILN_OK) {
        struct error error;
        error_set(&error, (kiln_status)completion->status, "%.*s", (int)completion->message_size,
                  completion->message);
        outcomes_record(&client->outcomes, completion->job, &error);
    }
    return true;
}

/* Takes every completion out of the ring. */
static bool collect(kiln_client *client) {
    struct entry_header header;
    union {
        struct completion completion;
        char room_for_later_fields[LIMIT_JOB_BYTES];
    } body;
    kiln_job before = client->completed;
    enum ring_result result;
    while ((result = ring_read(&client->completions, &header, &body, sizeof body)) != RING_BLOCKED)
        if (result == RING_CORRUPT || !accept_completion(client, header, &body.completion))
            return damaged(client);
    if (client->completed != before && ring_must_wake_writer(&client->completions))
        bell_ring(client->bell_fd);
    return true;
}

/* The daemon knows how many clients compete for the cores. */
static int64_t spin_limit(const kiln_client *client) {
    uint32_t advice_us = atomic_load_explicit(&client->segment->spin_advice_us, memory_order_relaxed);
    return advice_us ? advice_us * NS_PER_US : client->spin_ns;
}

static bool spin_for(kiln_client *client, kiln_job job, int64_t deadline) {
    for (int64_t start = clock_ns(); collect(client);) {
        int64_t now = clock_ns();
        if (client->completed >= job || now - start >= spin_limit(client) || now >= deadline)
            return true;
        spin_once(now - start);
    }
    return false;
}

/* Arranges for the bell to ring at the next completion, and collects the earlier ones. *open is false once
 * the daemon has hung up, and then all that it completed has been collected. */
static bool arm_bell(kiln_client *client, bool *open) {
    *open = bell_clear(client->bell_fd) && client->end.status == KILN_OK;
    while (!ring_reader_may_sleep(&client->completions))
        if (!collect(client))
            return false;
    return true;
}

bool client_await(kiln_client *client, kiln_job job, int64_t deadline) {
    if (client->completed < job && !spin_for(client, job, deadline))
        return false;
    while (client->completed < job) {
        bool open;
        struct error cause;
        if (!arm_bell(client, &open))
            return false;
        if (client->completed >= job)
            break;
        if (!open)
            return client_lost(client);
        if (!socket_wait(client->bell_fd, POLLIN, deadline, &cause))
            return fail(last_error(), cause.status, "job %" PRIu64 " has not completed: %s", job,
                        cause.status == KILN_TIMEOUT ? "the wait timed out" : cause.message);
        kiln_job before = client->completed;
        /* A bell without a completion says that a step is about to end. */
        if (!collect(client) || (client->completed == before && !spin_for(client, job, deadline)))
            return false;
    }
    return true;
}

static bool write_entry(kiln_client *client, struct entry_header header, const void *body, kiln_job *job) {
    enum ring_result result;
    /* The daemon takes a job out of the ring before it completes it, so completions are what to wait for. */
    while ((result = ring_write(&client->submissions, header, body)) == RING_BLOCKED)
        if (!client_await(client, client->completed + 1, NO_DEADLINE))
            return false;
    if (result == RING_CORRUPT)
        return damaged(client);
    client->submitted++;
    if (job)
        *job = client->submitted;
    if (ring_must_wake_reader(&client->submissions) && !bell_ring(client->bell_fd))
        return client_lost(client);
    /* A caller that never waits would otherwise stall its own jobs behind a full completion ring. */
    return collect(client);
}

bool client_submit(kiln_client *client, enum entry_kind kind, uint32_t flags, uint64_t deadline_us,
                   const void *body, size_t size, kiln_job *job) {
    struct entry_header header = {(uint32_t)size, (uint16_t)kind, (uint16_t)flags};
    if (deadline_us == 0 || deadline_us > LONGEST_DEADLINE_US)
        return write_entry(client, header, body, job);
    int64_t deadline = clock_ns() + client->clock_offset + (int64_t)deadline_us * NS_PER_US;
    memmove(client->message + sizeof deadline, body, size);
    memcpy(client->message, &deadline, sizeof deadline);
    header.size += sizeof deadline;
    header.flags |= ENTRY_DEADLINE;
    return write_entry(client, header, client->message, job);
}

static bool submit(kiln_client *client, const kiln_request *request, kiln_job *job) {
    struct writer writer;
    writer_init(&writer, client->message, LIMIT_JOB_BYTES);
    return put_request(&writer, NULL, request) && writer_finish(&writer, last_error()) &&
           client_submit(client, ENTRY_JOB, request->flags, request_deadline_us(request), writer.data,
                         writer.size, job);
}

kiln_status kiln_submit(kiln_client *client, const kiln_request *request, kiln_job *job) {
    return status_of(given(client) && given(request) && client_usable(client) &&
                     submit(client, request, job));
}

static bool was_submitted(const kiln_client *client, kiln_job job) {
    return (job > 0 && job <= client->submitted) ||
           fail(last_error(), KILN_INVALID_ARGUMENT,
                "there is no job %" PRIu64 ": this connection has submitted %" PRIu64, job,
                client->submitted);
}

kiln_status kiln_wait(kiln_client *client, kiln_job job, int timeout_ms) {
    if (!given(client) || !client_owned(client) || !was_submitted(client, job))
        return status_of(false);
    return status_of(client_await(client, job, deadline_after(timeout_ms)) &&
                     outcomes_report(&client->outcomes, job, last_error()));
}

/* No bell is needed: the daemon watches a connection for as long as it has work that could run. */
kiln_status kiln_cancel(kiln_client *client, kiln_job job) {
    if (!given(client) || !client_usable(client) || !was_submitted(client, job))
        return status_of(false);
    if (job > client->completed) {
        cancellation_post(&client->segment->cancellations, job);
        client->last_cancelled = job > client->last_cancelled ? job : client->last_cancelled;
    }
    return KILN_OK;
}

kiln_status kiln_finish(kiln_client *client) {
    return status_of(given(client) && client_owned(client) &&
                     client_await(client, client->submitted, NO_DEADLINE) &&
                     outcomes_report_first(&client->outcomes, last_error()));
}

kiln_status kiln_run(kiln_client *client, const kiln_request *request) {
    kiln_job job = 0;
    kiln_status status = kiln_submit(client, request, &job);
    return status == KILN_OK ? kiln_wait(client, job, -1) : status;
}

kiln_status kiln_poll(kiln_client *client, kiln_job *job) {
    bool open;
    if (!given(client) || !given(job) || !client_owned(client))
        return status_of(false);
    bool usable = arm_bell(client, &open) && (open || client_lost(client));
    *job = client->completed;
    return status_of(usable);
}

int kiln_poll_fd(const kiln_client *client) {
    return client ? client->bell_fd : -1;
}
