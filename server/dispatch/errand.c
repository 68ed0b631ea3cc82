#include "server/dispatch/errand.h"

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "protocol/transport.h"

enum {
    ERRAND_THREADS = 2
};

enum errand_state {
    ERRAND_WAITING,
    ERRAND_COPYING,
    ERRAND_COMPUTING,
    ERRAND_ABANDONED, /* while computing: its thread frees it */
    ERRAND_ENDED
};

struct errand {
    struct errands *errands;
    TAILQ_ENTRY(errand) link;
    const void *tenant;
    enum errand_state state;
    struct error error;
    max_align_t step[];
};

/* The lock covers all of this, and each errand's state. It is never held for long. */
struct errands {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct device *device;
    TAILQ_HEAD(, errand) waiting, running;
    pthread_t threads[ERRAND_THREADS];
    int thread_count;
    bool closing;
};

static bool is_served(const struct errands *errands, const void *tenant) {
    for (struct errand *errand = TAILQ_FIRST(&errands->running); errand; errand = TAILQ_NEXT(errand, link))
        if (errand->tenant == tenant)
            return true;
    return false;
}

static struct errand *next_errand(const struct errands *errands) {
    struct errand *errand = TAILQ_FIRST(&errands->waiting);
    while (errand && is_served(errands, errand->tenant))
        errand = TAILQ_NEXT(errand, link);
    return errand;
}

static bool enter_state(struct errand *errand, enum errand_state state) {
    pthread_mutex_lock(&errand->errands->lock);
    bool is_wanted = errand->state != ERRAND_ABANDONED;
    if (is_wanted)
        errand->state = state;
    pthread_mutex_unlock(&errand->errands->lock);
    return is_wanted;
}

static void carry_out(struct errand *errand) {
    const struct host_step *step = (const struct host_step *)errand->step;
    struct device *device = errand->errands->device;
    char *memory;
    if (host_step_fetch(step, device, &memory, &errand->error) && enter_state(errand, ERRAND_COMPUTING) &&
        host_step_compute(step, memory, &errand->error) && enter_state(errand, ERRAND_COPYING) &&
        host_step_deliver(step, device, memory, &errand->error))
        errand->error.status = KILN_OK;
    free(memory);
}

/* A tenant with many connections then waits behind the others. */
static void send_to_back(struct errands *errands, const void *tenant) {
    TAILQ_HEAD(, errand) own = TAILQ_HEAD_INITIALIZER(own);
    for (struct errand *errand = TAILQ_FIRST(&errands->waiting), *next; errand; errand = next) {
        next = TAILQ_NEXT(errand, link);
        if (errand->tenant != tenant)
            continue;
        TAILQ_REMOVE(&errands->waiting, errand, link);
        TAILQ_INSERT_TAIL(&own, errand, link);
    }
    TAILQ_CONCAT(&errands->waiting, &own, link);
}

/* Called, and returns, with the lock held. */
static void take(struct errands *errands, struct errand *errand) {
    TAILQ_REMOVE(&errands->waiting, errand, link);
    TAILQ_INSERT_TAIL(&errands->running, errand, link);
    errand->state = ERRAND_COPYING;
    pthread_mutex_unlock(&errands->lock);
    carry_out(errand);
    pthread_mutex_lock(&errands->lock);
    TAILQ_REMOVE(&errands->running, errand, link);
    send_to_back(errands, errand->tenant);
    pthread_cond_broadcast(&errands->changed);
    if (errand->state == ERRAND_ABANDONED)
        free(errand);
    else
        errand->state = ERRAND_ENDED;
}

static void *work(void *context) {
    struct errands *errands = context;
    prctl(PR_SET_NAME, "kiln-errand");
    pthread_mutex_lock(&errands->lock);
    while (!errands->closing) {
        struct errand *errand = next_errand(errands);
        if (errand)
            take(errands, errand);
        else
            pthread_cond_wait(&errands->changed, &errands->lock);
    }
    pthread_mutex_unlock(&errands->lock);
    return NULL;
}

static bool no_memory(struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a step on the host");
}

static bool open_errands(struct errands **opened, struct device *device, struct error *error) {
    struct errands *errands = *opened;
    if (!errands) {
        errands = *opened = malloc(sizeof *errands);
        if (!errands)
            return no_memory(error);
        *errands = (struct errands){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .device = device};
        TAILQ_INIT(&errands->waiting);
        TAILQ_INIT(&errands->running);
    }
    for (; errands->thread_count < ERRAND_THREADS; errands->thread_count++) {
        errno = pthread_create(&errands->threads[errands->thread_count], NULL, work, errands);
        if (errno)
            return fail_errno(error, "cannot start a thread for a step on the host");
    }
    return true;
}

bool errand_start(struct errands **errands, struct device *device, const void *tenant,
                  const struct host_step *step, struct errand **errand, struct error *error) {
    if (!open_errands(errands, device, error))
        return false;
    struct errand *made = *errand = malloc(sizeof *made + step->size);
    if (!made)
        return no_memory(error);
    *made = (struct errand){.errands = *errands, .tenant = tenant};
    memcpy(made->step, step, step->size);
    pthread_mutex_lock(&made->errands->lock);
    TAILQ_INSERT_TAIL(&made->errands->waiting, made, link);
    pthread_cond_broadcast(&made->errands->changed);
    pthread_mutex_unlock(&made->errands->lock);
    return true;
}

bool errand_collect(struct errand *errand, struct error *error) {
    if (pthread_mutex_trylock(&errand->errands->lock) != 0)
        return false;
    bool has_ended = errand->state == ERRAND_ENDED;
    pthread_mutex_unlock(&errand->errands->lock);
    if (!has_ended)
        return false;
    if (errand->error.status != KILN_OK)
        *error = errand->error;
    free(errand);
    return true;
}

bool errand_abandon(struct errand *errand) {
    struct errands *errands = errand->errands;
    pthread_mutex_lock(&errands->lock);
    enum errand_state state = errand->state;
    if (state == ERRAND_WAITING)
        TAILQ_REMOVE(&errands->waiting, errand, link);
    if (state == ERRAND_COMPUTING)
        errand->state = ERRAND_ABANDONED;
    pthread_mutex_unlock(&errands->lock);
    if (state == ERRAND_WAITING || state == ERRAND_ENDED)
        free(errand);
    return state != ERRAND_COPYING;
}

/* A library's destructors would take its memory from under a thread that is still inside it. */
static void exit_at_once(int status, void *unused) {
    (void)unused;
    fflush(NULL);
    _exit(status);
}

void errands_close(struct errands *errands) {
    if (!errands)
        return;
    pthread_mutex_lock(&errands->lock);
    errands->closing = true;
    bool is_busy = !TAILQ_EMPTY(&errands->running);
    pthread_cond_broadcast(&errands->changed);
    pthread_mutex_unlock(&errands->lock);
    if (is_busy && on_exit(exit_at_once, NULL) == 0)
        return;
    for (int i = 0; i < errands->thread_count; i++)
        pthread_join(errands->threads[i], NULL);
    free(errands);
}
