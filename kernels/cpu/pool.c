#include "kernels/cpu/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/spin.h"

enum {
    CACHE_LINE = 64,
    IDLE_SPIN_NS = 200000, /* bridges the gaps between stages and between a tenant's jobs */
    WAKE_FAN_OUT = 3,      /* each woken worker wakes more, so that no one thread pays for them all */
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    void *workspace;
};

struct pool {
    _Alignas(CACHE_LINE) atomic_bool locked;
    struct pool_member *members;
    bool closing;
    struct worker *workers;
    int worker_count;

    _Alignas(CACHE_LINE) atomic_uint calls; /* a futex that rises when there are tiles to spare */
    atomic_int sleepers;
};

void pool_lock(struct pool *pool) {
    unsigned spins = 0;
    while (atomic_exchange_explicit(&pool->locked, true, memory_order_acquire))
        while (atomic_load_explicit(&pool->locked, memory_order_relaxed))
            spin_counted(&spins);
}

void pool_unlock(struct pool *pool) {
    atomic_store_explicit(&pool->locked, false, memory_order_release);
}

/* Those that are spinning, and `count` that sleep. */
static void call_workers(struct pool *pool, int count) {
    atomic_fetch_add(&pool->calls, 1);
    if (count > 0 && atomic_load(&pool->sleepers) > 0)
        syscall(SYS_futex, &pool->calls, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static void wait_for_call(struct pool *pool, unsigned seen) {
    int64_t deadline = clock_ns() + IDLE_SPIN_NS;
    unsigned spins = 0;
    do {
        if (atomic_load_explicit(&pool->calls, memory_order_relaxed) != seen)
            return;
        spin_counted(&spins);
    } while (clock_ns() < deadline);

    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->calls) == seen)
        syscall(SYS_futex, &pool->calls, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&pool->sleepers, 1);
}

void pool_hand_over(struct pool *pool, const struct pool_member *member) {
    enum help help = backlog_wanted_help(&member->backlog);
    pool_unlock(pool);
    if (help != HELP_NONE)
        call_workers(pool, help == HELP_ANY ? WAKE_FAN_OUT : 0);
}

static _Thread_local struct index_fault found_by_this_thread;

void cpu_report_bad_index(struct index_fault fault) {
    if (found_by_this_thread.operand == INDEX_NONE)
        found_by_this_thread = fault;
}

bool pool_run_claim(struct pool *pool, struct pool_member *member, void *workspace) {
    struct claim claim;
    if (!backlog_claim(&member->backlog, &claim))
        return false;
    pool_hand_over(pool, member);
    for (int64_t i = 0; i < claim.count; i++)
        claim.launch->run_tile(claim.launch, claim.first + i, workspace);
    claim.fault = found_by_this_thread;
    found_by_this_thread.operand = INDEX_NONE;
    pool_lock(pool);
    if (backlog_complete(&member->backlog, &claim))
        atomic_fetch_add_explicit(&member->changes, 1, memory_order_relaxed);
    return true;
}

/* The newest member goes first: that is a short check beside a long-lived queue. */
static bool run_any_claim(struct pool *pool, void *workspace) {
    for (struct pool_member *member = pool->members; member; member = member->next)
        if (pool_run_claim(pool, member, workspace))
            return true;
    return false;
}

static void *work(void *argument) {
    const struct worker *worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "kiln-cpu");
    pool_lock(pool);
    while (!pool->closing) {
        if (run_any_claim(pool, worker->workspace))
            continue;
        unsigned seen = atomic_load(&pool->calls);
        pool_unlock(pool);
        wait_for_call(pool, seen);
        pool_lock(pool);
    }
    pool_unlock(pool);
    return NULL;
}

static bool start_worker(struct pool *pool, struct error *error) {
    struct worker *worker = &pool->workers[pool->worker_count];
    worker->pool = pool;
    if (!memory_map(CPU_WORKSPACE_SIZE, &worker->workspace, error))
        return false;
    /* Workers inherit this mask, which leaves the process's signals to its own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        memory_unmap(worker->workspace, CPU_WORKSPACE_SIZE);
        return fail(error, KILN_SYSTEM_ERROR, "cannot start CPU worker %d: %s", pool->worker_count + 1,
                    strerror(failure));
    }
    pool->worker_count++;
    return true;
}

bool pool_create(int threads, struct pool **pool, struct error *error) {
    struct pool *created = aligned_alloc(CACHE_LINE, sizeof *created);
    struct worker *workers = calloc((size_t)threads, sizeof *workers);
    if (!created || !workers) {
        free(created);
        free(workers);
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for %d CPU workers", threads);
    }
    *created = (struct pool){.workers = workers};
    for (int i = 1; i < threads; i++) {
        if (!start_worker(created, error)) {
            pool_destroy(created);
            return false;
        }
    }
    *pool = created;
    return true;
}

void pool_destroy(struct pool *pool) {
    pool_lock(pool);
    pool->closing = true;
    pool_unlock(pool);
    call_workers(pool, INT_MAX);
    for (int i = 0; i < pool->worker_count; i++) {
        pthread_join(pool->workers[i].thread, NULL);
        memory_unmap(pool->workers[i].workspace, CPU_WORKSPACE_SIZE);
    }
    free(pool->workers);
    free(pool);
}

void pool_join(struct pool *pool, struct pool_member *member) {
    *member = (struct pool_member){.backlog.least_tiles = pool->worker_count + 1};
    pool_lock(pool);
    member->next = pool->members;
    pool->members = member;
    pool_unlock(pool);
}

void pool_leave(struct pool *pool, struct pool_member *member) {
    pool_lock(pool);
    struct pool_member **link = &pool->members;
    while (*link != member)
        link = &(*link)->next;
    *link = member->next;
    while (member->backlog.running > 0) {
        pool_unlock(pool);
        sched_yield();
        pool_lock(pool);
    }
    backlog_reset(&member->backlog);
    pool_unlock(pool);
}
