#include "server/merge/crew.h"

#include <sched.h>
#include <sys/prctl.h>

void crew_open(struct crew *crew, int threads) {
    *crew = (struct crew){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER,
                          .wanted = threads < CREW_MAX_THREADS ? threads : CREW_MAX_THREADS};
}

/* It holds the lock, except during a task. */
static void take_tasks(struct crew *crew) {
    while (crew->next < crew->count) {
        int index = crew->next++;
        pthread_mutex_unlock(&crew->lock);
        crew->task(crew->context, index);
        crew->unfinished--;
        pthread_mutex_lock(&crew->lock);
    }
}

static void *serve(void *context) {
    struct crew *crew = context;
    prctl(PR_SET_NAME, "kiln-copy");
    pthread_mutex_lock(&crew->lock);
    while (!crew->closing) {
        if (crew->next < crew->count)
            take_tasks(crew);
        else
            pthread_cond_wait(&crew->has_work, &crew->lock);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

void crew_run(struct crew *crew, int count, crew_task *task, void *context) {
    while (crew->started < crew->wanted &&
           pthread_create(&crew->threads[crew->started], NULL, serve, crew) == 0)
        crew->started++;
    crew->wanted = crew->started;
    pthread_mutex_lock(&crew->lock);
    crew->task = task;
    crew->context = context;
    crew->next = 0;
    crew->unfinished = crew->count = count;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->has_work);
    pthread_mutex_lock(&crew->lock);
    take_tasks(crew);
    pthread_mutex_unlock(&crew->lock);
    while (crew->unfinished > 0)
        sched_yield();
}

void crew_close(struct crew *crew) {
    pthread_mutex_lock(&crew->lock);
    crew->closing = true;
    pthread_cond_broadcast(&crew->has_work);
    pthread_mutex_unlock(&crew->lock);
    for (int i = 0; i < crew->started; i++)
        pthread_join(crew->threads[i], NULL);
}
