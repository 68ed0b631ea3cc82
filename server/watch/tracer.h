/* The tracer: a bounded list of events, which exists only while someone asks for it. Any thread may record.
 * The other calls are the control thread's. */
#ifndef KILN_SERVER_WATCH_TRACER_H
#define KILN_SERVER_WATCH_TRACER_H

#include <pthread.h>

#include "server/watch/ledger.h"

enum {
    TRACE_EVENTS = 1 << 20,
    PROCESS_NAME_SIZE = 16, /* the kernel's */
};

enum trace_kind {
    TRACE_CONNECTION,
    TRACE_JOB,
    TRACE_MEMBER, /* a job joins a pass */
    TRACE_TURN,
    TRACE_YIELD,
    TRACE_RELOAD,
};

struct trace_event {
    enum trace_kind kind;
    kiln_status status; /* of a job or a reload */
    uint64_t connection;
    uint64_t number;  /* of a job; a connection's process id */
    uint64_t pass;    /* or 0 */
    const char *name; /* of an op, or a connection's tenant */
    union {
        struct {
            int64_t admitted, began, ended; /* the last is the time of an event that takes none */
        };
        char process[PROCESS_NAME_SIZE];
    };
};

/* Starts zeroed, but for the lock. */
struct tracer {
    pthread_mutex_t lock;
    atomic_bool recording;
    struct trace_event *events;
    size_t count, capacity, read;
    uint64_t dropped;
    int64_t began;
    const void *owner; /* NULL when there is no trace */
};

/* Ask this before building an event. */
static inline bool tracer_is_on(const struct tracer *tracer) {
    return atomic_load_explicit(&tracer->recording, memory_order_relaxed);
}

void tracer_record(struct tracer *tracer, const struct trace_event *event);

/* Fails while there is a trace. */
bool tracer_start(struct tracer *tracer, const void *owner, size_t capacity, struct error *error);

/* After this the events no longer change, and may be read without the lock. */
void tracer_stop(struct tracer *tracer);

/* Stops and frees the trace, if it is that owner's. */
void tracer_drop(struct tracer *tracer, const void *owner);

#endif
