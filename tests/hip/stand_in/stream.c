/* The stand-in's streams. Each has a thread, so that work is as asynchronous as on a GPU. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "tests/hip/stand_in/stand_in.h"

struct command {
    STAILQ_ENTRY(command) link;
    void (*run)(void *work);
    void *work;
};

struct gpu_stream {
    pthread_t thread;
    pthread_cond_t has_work;
    STAILQ_HEAD(, command) commands;
    uint64_t queued, finished;
    bool closing;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static uint64_t unfinished; /* in all streams */

static void *serve(void *context) {
    struct gpu_stream *stream = context;
    pthread_mutex_lock(&lock);
    while (!stream->closing || !STAILQ_EMPTY(&stream->commands)) {
        struct command *command = STAILQ_FIRST(&stream->commands);
        if (!command) {
            pthread_cond_wait(&stream->has_work, &lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&stream->commands, link);
        pthread_mutex_unlock(&lock);
        command->run(command->work);
        free(command->work);
        free(command);
        pthread_mutex_lock(&lock);
        stream->finished++;
        unfinished--;
        pthread_cond_broadcast(&progress);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

int enqueue(struct gpu_stream *stream, void (*run)(void *work), void *work) {
    if (!stream)
        fault("the null stream would wait for all others");
    struct command *command = must_allocate(sizeof *command);
    *command = (struct command){.run = run, .work = work};
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&stream->commands, command, link);
    stream->queued++;
    unfinished++;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
    return 0;
}

struct host_call {
    void (*function)(void *data);
    void *data;
};

static void run_host_call(void *work) {
    const struct host_call *call = work;
    call->function(call->data);
}

int hipLaunchHostFunc(struct gpu_stream *stream, void (*function)(void *data), void *data) {
    struct host_call *call = must_allocate(sizeof *call);
    *call = (struct host_call){function, data};
    return enqueue(stream, run_host_call, call);
}

bool wait_for_all_streams(void) {
    pthread_mutex_lock(&lock);
    bool waited = unfinished > 0;
    while (unfinished)
        pthread_cond_wait(&progress, &lock);
    pthread_mutex_unlock(&lock);
    return waited;
}

int hipStreamCreateWithPriority(struct gpu_stream **stream, unsigned flags, int priority) {
    (void)priority;
    if (flags > HIP_ABI_STREAM_NON_BLOCKING)
        return HIP_ABI_INVALID_VALUE;
    struct gpu_stream *made = must_allocate(sizeof *made);
    *made = (struct gpu_stream){.has_work = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&made->commands);
    if (pthread_create(&made->thread, NULL, serve, made))
        fault("no thread for a stream");
    *stream = made;
    return 0;
}

int hipStreamDestroy(struct gpu_stream *stream) {
    pthread_mutex_lock(&lock);
    stream->closing = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);
    free(stream);
    return 0;
}

int hipStreamQuery(struct gpu_stream *stream) {
    pthread_mutex_lock(&lock);
    bool busy = stream->finished < stream->queued;
    pthread_mutex_unlock(&lock);
    return busy ? HIP_ABI_NOT_READY : 0;
}

int hipStreamSynchronize(struct gpu_stream *stream) {
    pthread_mutex_lock(&lock);
    for (uint64_t last = stream->queued; stream->finished < last;)
        pthread_cond_wait(&progress, &lock);
    pthread_mutex_unlock(&lock);
    return 0;
}
