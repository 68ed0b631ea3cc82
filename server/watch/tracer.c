#include "server/watch/tracer.h"

#include <stdlib.h>

#include "protocol/clock.h"

void tracer_record(struct tracer *tracer, const struct trace_event *event) {
    pthread_mutex_lock(&tracer->lock);
    if (tracer->recording && tracer->count < tracer->capacity)
        tracer->events[tracer->count++] = *event;
    else if (tracer->recording)
        tracer->dropped++;
    pthread_mutex_unlock(&tracer->lock);
}

bool tracer_start(struct tracer *tracer, const void *owner, size_t capacity, struct error *error) {
    if (tracer->owner)
        return fail(error, KILN_LIMIT_EXCEEDED, "a trace is already being taken, and there is one at a time");
    tracer->events = malloc(capacity * sizeof *tracer->events);
    if (!tracer->events)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a trace of %zu events", capacity);
    tracer->owner = owner;
    tracer->capacity = capacity;
    tracer->count = tracer->read = tracer->dropped = 0;
    tracer->began = clock_ns();
    tracer->recording = true;
    return true;
}

void tracer_stop(struct tracer *tracer) {
    pthread_mutex_lock(&tracer->lock);
    tracer->recording = false;
    pthread_mutex_unlock(&tracer->lock);
}

void tracer_drop(struct tracer *tracer, const void *owner) {
    if (tracer->owner != owner)
        return;
    tracer_stop(tracer);
    free(tracer->events);
    tracer->events = NULL;
    tracer->owner = NULL;
}
