#include "server/recovery/sentry.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "kernels/core/arithmetic.h"
#include "protocol/transport.h"
#include "server/notify.h"
#include "server/recovery/restart.h"

#define LONGEST_PERIOD_NS (2 * NS_PER_S)

enum {
    PERIODS_PER_HANG = 8,
    PERIODS_PER_WATCHDOG = 4,
    YIELD_DIVISOR = 4,  /* after this part of hang_ms, the device is asked to yield */
    THREAD_PATIENCE = 6 /* times hang_ms: a thread may be waiting for a library to load, or for a trial */
};

static void check_thread(const struct pulse *pulse, const char *name, int64_t hang_ns) {
    struct error reason;
    if (pulse->silent_ns < THREAD_PATIENCE * hang_ns)
        return;
    error_set(&reason, KILN_DEVICE_ERROR, "the daemon hung: its %s was stuck for %" PRId64 " ms", name,
              pulse->silent_ns / NS_PER_MS);
    restart_or_exit(&reason);
}

/* Nothing is known of a GPU while the dispatcher does not poll it. On the CPU, it runs tiles itself. */
static void check_device(struct sentry *sentry, bool is_polled, int64_t hang_ns) {
    const struct store *store = &sentry->resources->store;
    int64_t progress = dispatcher_last_progress(sentry->dispatcher);
    struct error reason;
    if (progress != sentry->last_progress || !allocator_is_busy(store->allocator))
        sentry->stalled_ns = 0;
    else if (is_polled || store->device->info.poll_does_work)
        sentry->stalled_ns += pulse_usable_ns(&sentry->dispatch);
    sentry->last_progress = progress;
    if (sentry->stalled_ns >= hang_ns) {
        error_set(&reason, KILN_DEVICE_ERROR,
                  "a kernel hung: it neither ended nor yielded within hang_ms, which is %" PRId64,
                  hang_ns / NS_PER_MS);
        restart_or_exit(&reason);
    }
    if (sentry->stalled_ns >= hang_ns / YIELD_DIVISOR)
        dispatcher_ask_to_yield(sentry->dispatcher);
}

static void look(struct sentry *sentry, int64_t period_ns, int64_t hang_ns) {
    bool controls = pulse_take(&sentry->control, period_ns);
    bool dispatches = pulse_take(&sentry->dispatch, period_ns);
    if (sentry->watchdog_ns && controls && dispatches)
        notify_service_manager("WATCHDOG=1");
    if (hang_ns) {
        check_device(sentry, dispatches, hang_ns);
        check_thread(&sentry->dispatch, "dispatcher", hang_ns);
        check_thread(&sentry->control, "control thread", hang_ns);
    }
    pulse_ask(&sentry->control);
    pulse_ask(&sentry->dispatch);
}

/* It counts periods and not the clock, which goes on while the process is stopped. */
static void *run(void *context) {
    struct sentry *sentry = context;
    prctl(PR_SET_NAME, "kiln-sentry");
    for (;;) {
        int64_t hang_ns = sentry->hang_ns;
        int64_t period_ns = LONGEST_PERIOD_NS;
        if (hang_ns)
            period_ns = smaller(period_ns, hang_ns / PERIODS_PER_HANG);
        if (sentry->watchdog_ns)
            period_ns = smaller(period_ns, sentry->watchdog_ns / PERIODS_PER_WATCHDOG);
        if (socket_wait(sentry->stop_fd, POLLIN, clock_ns() + period_ns, &(struct error){0}))
            return NULL;
        look(sentry, period_ns, hang_ns);
    }
}

void sentry_configure(struct sentry *sentry, const struct config *config) {
    sentry->hang_ns = (int64_t)config->hang_ms * NS_PER_MS;
}

bool sentry_start(struct sentry *sentry, const struct resources *resources, struct dispatcher *dispatcher,
                  struct mailbox *control, struct error *error) {
    *sentry = (struct sentry){.resources = resources,
                              .dispatcher = dispatcher,
                              .stop_fd = eventfd(0, EFD_CLOEXEC),
                              .watchdog_ns = notify_watchdog_ns()};
    if (sentry->stop_fd < 0)
        return fail_errno(error, "cannot create an eventfd");
    sentry_configure(sentry, resources->config);
    pulse_init(&sentry->control, control);
    pulse_init(&sentry->dispatch, dispatcher_inbox(dispatcher));
    errno = pthread_create(&sentry->thread, NULL, run, sentry);
    sentry->started = errno == 0 || fail_errno(error, "cannot start the sentry's thread");
    if (!sentry->started)
        close_fd(&sentry->stop_fd);
    return sentry->started;
}

void sentry_stop(struct sentry *sentry) {
    if (!sentry->started)
        return;
    eventfd_write(sentry->stop_fd, 1);
    pthread_join(sentry->thread, NULL);
    close_fd(&sentry->stop_fd);
}
