/* Threads that sleep until the dispatcher has copies to share out, such as the logits of a large pass. */
#ifndef KILN_SERVER_MERGE_CREW_H
#define KILN_SERVER_MERGE_CREW_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    CREW_MAX_THREADS = 6
};

typedef void crew_task(void *context, int index);

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_t threads[CREW_MAX_THREADS];
    int wanted, started;
    bool closing;

    crew_task *task;
    void *context;
    int next, count;
    atomic_int unfinished;
};

/* The threads start when they are first needed. There may be none. */
void crew_open(struct crew *crew, int threads);
void crew_close(struct crew *crew);

/* Calls the task once for each index, and returns when all are done. The caller works too, so a thread that
 * is slow to wake holds nothing up. For one caller at a time. */
void crew_run(struct crew *crew, int count, crew_task *task, void *context);

#endif
