#include "server/daemon.h"

#include <limits.h>
#include <nng/nng.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/transport.h"
#include "server/budget.h"
#include "server/control/connection.h"
#include "server/descriptors.h"
#include "server/log.h"
#include "server/notify.h"
#include "server/recovery/crash.h"
#include "server/recovery/restart.h"
#include "server/signals.h"
#include "server/watch/pages.h"
#include "server/weights/preload.h"

enum {
    RETRY_MS = 200, /* times the restarts in a row: the driver may still be freeing the old context */
    MOST_RETRY_STEPS = 10,
    CLEAN_UP_S = 60,
    CLOSING_MS = 10000 /* for the device to let go of running jobs */
};

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void daemon_connection_gone(struct daemon *daemon) {
    if (daemon->stage != STAGE_CLOSING || daemon->connection_count > 0)
        return;
    daemon->stage = STAGE_CLOSED;
    janitor_close(&daemon->janitor);
    uv_walk(&daemon->loop, close_handle, NULL);
}

static void give_up(uv_timer_t *deadline) {
    struct daemon *daemon = deadline->data;
    log_line("the device did not let go of its work within %d ms; exiting without it", CLOSING_MS);
    socket_dir_close(&daemon->dir);
    _exit(EXIT_FAILURE);
}

static void start_closing(void *context) {
    struct daemon *daemon = context;
    if (daemon->stage >= STAGE_CLOSING)
        return;
    daemon->stage = STAGE_CLOSING;
    restart_forbid();
    uv_timer_start(&daemon->deadline, give_up, CLOSING_MS, 0);
    acceptor_close(&daemon->acceptor);
    watchdog_close(&daemon->watchdog);
    for (struct connection *each = LIST_FIRST(&daemon->connections); each; each = LIST_NEXT(each, link))
        connection_close(each, &daemon->farewell);
    daemon_connection_gone(daemon);
}

static void on_drain_deadline(uv_timer_t *deadline) {
    log_line("drain_ms has passed; stopping the jobs that remain");
    start_closing(deadline->data);
}

static void on_signal(uv_poll_t *signals, int status, int events) {
    (void)status;
    (void)events;
    struct daemon *daemon = signals->data;
    struct signalfd_siginfo info;
    if (read(daemon->signals_fd, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    if (number == SIGHUP) {
        reloader_start(daemon, NULL);
        return;
    }
    if (daemon->stage != STAGE_SERVING) {
        start_closing(daemon);
        return;
    }
    log_line("%s: draining", number == SIGINT ? "SIGINT" : "SIGTERM");
    restart_forbid();
    notify_service_manager("STOPPING=1\nSTATUS=Draining");
    daemon->stage = STAGE_DRAINING;
    error_set(&daemon->farewell, KILN_SHUTTING_DOWN, "the kiln daemon is shutting down");
    dispatcher_drain(daemon->dispatcher, &daemon->drained);
    uv_timer_start(&daemon->deadline, on_drain_deadline, daemon->resources.config->drain_ms, 0);
}

static void on_device_lost(void *context) {
    struct daemon *daemon = context;
    daemon->farewell = *dispatcher_fault(daemon->dispatcher);
    start_closing(daemon);
}

static void on_mail(uv_poll_t *mail, int status, int events) {
    (void)status;
    (void)events;
    mailbox_deliver(&((struct daemon *)mail->data)->mailbox);
}

static int watch(struct daemon *daemon, uv_poll_t *poll, int fd, uv_poll_cb on_readable) {
    int result = uv_poll_init(&daemon->loop, poll, fd);
    poll->data = daemon;
    return result == 0 ? uv_poll_start(poll, UV_READABLE, on_readable) : result;
}

/* Signals are acted on once the loop runs. One that killed the process while a variant was on trial would
 * have that variant blamed. */
static bool watch_events(struct daemon *daemon, struct error *error) {
    sigset_t signals = control_signals();
    daemon->drained = (struct letter){.deliver = start_closing, .context = daemon};
    daemon->device_lost = (struct letter){.deliver = on_device_lost, .context = daemon};
    uv_timer_init(&daemon->loop, &daemon->deadline);
    daemon->deadline.data = daemon;
    daemon->signals_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (daemon->signals_fd < 0)
        return fail_errno(error, "cannot watch for signals");
    int result = watch(daemon, &daemon->mail, daemon->mailbox.fd, on_mail);
    if (result == 0)
        result = watch(daemon, &daemon->signals, daemon->signals_fd, on_signal);
    return result == 0 || fail(error, KILN_SYSTEM_ERROR, "cannot watch for events: %s", uv_strerror(result));
}

static void log_notice(const char *message) {
    log_line("%s", message);
}

static bool open_engine(struct resources *resources, struct error *error) {
    const struct config *config = resources->config;
    static char trial_path[PATH_MAX];
    snprintf(trial_path, sizeof trial_path, "%s/variant-on-trial", config->socket);
    const struct engine_options options = {
        .device = config->device,
        .tables_dir = *config->tables ? config->tables : NULL,
        .site_dir = config->site_tables,
        .trial_path = trial_path,
        .device_options = {.objects_dir = *config->objects ? config->objects : NULL,
                           .cpu_threads = (int)config->cpu_threads,
                           .cpu_isa = strcmp(config->cpu_isa, "auto") != 0 ? config->cpu_isa : NULL},
        .notice = log_notice,
        .skips_bad_site = restart_legacy()->restarts > 0, /* it may have been spoilt since it was read */
    };
    struct engine *engine;
    if (!engine_open(&options, &engine, error))
        return false;
    resources->engine = engine;
    return true;
}

static bool open_store(struct daemon *daemon, struct error *error) {
    struct resources *resources = &daemon->resources;
    const struct config *config = resources->config;
    struct device *device = engine_device(resources->engine);
    uint64_t device_limit = budget_device_memory(config, &device->info);
    resources->stages = config->force_staging || !device->info.reads_host_memory;
    resources->stats.variant_jobs = calloc(device->variant_count + 1, sizeof *resources->stats.variant_jobs);
    resources->store = (struct store){
        .device = device,
        .allocator = allocator_create(device, device_limit),
        .attaches = device->info.maps_host_memory && !config->force_staging,
        .on_garbage = janitor_alert,
        .context = &daemon->janitor,
    };
    catalog_open(&daemon->catalog, &resources->store, 0);
    if (resources->store.allocator)
        budget_apply(config, &daemon->catalog);
    uploader_init(&daemon->uploader, &daemon->mailbox, config);
    resources->merger = merger_create(resources, device_limit);
    janitor_open(&daemon->janitor, &daemon->loop, &daemon->mailbox, &resources->store, resources->merger);
    return (resources->stats.variant_jobs && resources->store.allocator && resources->merger) ||
           fail(error, KILN_OUT_OF_MEMORY, "no host memory for the allocator");
}

/* Clients wait for tenant.sock, so it opens last. */
static bool start(struct daemon *daemon, struct error *error) {
    struct resources *resources = &daemon->resources;
    daemon->connection_limit = descriptors_afford(resources->config->connections);
    if (!mailbox_open(&daemon->mailbox, error) || !watch_events(daemon, error) ||
        !open_engine(resources, error) || !open_store(daemon, error) ||
        !preload_all(&daemon->catalog, resources->config, daemon->uploader.threads_per_tenant, error) ||
        !dispatcher_start(resources, &daemon->mailbox, &daemon->device_lost, &daemon->dispatcher, error) ||
        !sentry_start(&daemon->sentry, resources, daemon->dispatcher, &daemon->mailbox, error) ||
        !pages_open(daemon, error) || !watchdog_open(&daemon->watchdog, daemon, error))
        return false;
    if (!acceptor_open(&daemon->acceptor, daemon, restart_legacy()->listener_fd, error)) {
        watchdog_close(&daemon->watchdog);
        return false;
    }
    const struct device_info *device = &resources->store.device->info;
    log_line("ready on %s, serving %s (%s, %s)", daemon->dir.path, device->spec, device->name, device->arch);
    if (restart_legacy()->restarts)
        log_line("the restart took %.0f ms", (double)(clock_ns() - restart_legacy()->left_ns) / NS_PER_MS);
    restart_note_ready(daemon->acceptor.fd);
    notify_service_manager("READY=1\nSTATUS=Serving %s", device->spec);
    return true;
}

static void on_clean_up_deadline(int number) {
    (void)number;
    // NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is written for handlers
    restart_or_exit(&(struct error){KILN_SYSTEM_ERROR, "the last clean-up hung; exiting without it"});
}

/* Also undoes a start that failed at any point. */
static void clean_up(struct daemon *daemon) {
    struct resources *resources = &daemon->resources;
    daemon->stage = STAGE_CLOSED;
    uv_walk(&daemon->loop, close_handle, NULL);
    restart_forbid();
    signal(SIGALRM, on_clean_up_deadline);
    alarm(CLEAN_UP_S);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    sentry_stop(&daemon->sentry);
    if (daemon->dispatcher)
        dispatcher_stop(daemon->dispatcher);
    mailbox_deliver(&daemon->mailbox);
    table_free(&daemon->reloader.table);
    nng_fini();
    if (resources->store.allocator) {
        allocator_set_busy(resources->store.allocator, false);
        store_detach(&resources->store);
    }
    merger_destroy(resources->merger);
    store_sweep(&resources->store);
    if (resources->store.allocator) {
        catalog_close(&daemon->catalog);
        allocator_destroy(resources->store.allocator);
    }
    if (resources->engine)
        engine_close(resources->engine);
    census_close(&resources->census);
    tenants_clear(&daemon->tenants);
    reloader_close(&daemon->reloader);
    free(resources->stats.variant_jobs);
    mailbox_close(&daemon->mailbox);
    close_fd(&daemon->signals_fd);
    uv_loop_close(&daemon->loop);
}

static void try_again(struct error *error) {
    uint64_t streak = restart_legacy()->streak;
    uv_sleep(RETRY_MS * (unsigned)(streak < MOST_RETRY_STEPS ? streak : MOST_RETRY_STEPS));
    error_prefix(error, "cannot start again");
    restart_or_exit(error);
}

static bool serve(struct daemon *daemon, struct error *error) {
    int result = uv_loop_init(&daemon->loop);
    if (result != 0)
        return fail(error, KILN_SYSTEM_ERROR, "cannot create the event loop: %s", uv_strerror(result));
    bool started = start(daemon, error);
    if (started)
        uv_run(&daemon->loop, UV_RUN_DEFAULT);
    else if (restart_legacy()->restarts)
        try_again(error);
    clean_up(daemon);
    if (started)
        *error = daemon->farewell;
    return started && daemon->farewell.status == KILN_SHUTTING_DOWN;
}

bool daemon_run(const struct config_source *source, const struct config *config, struct error *error) {
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to start");
    signal(SIGPIPE, SIG_IGN);
    daemon->resources.config = config;
    pthread_mutex_init(&daemon->resources.tracer.lock, NULL);
    census_open(&daemon->resources.census);
    daemon->started = clock_ns();
    daemon->reloader.source = source;
    daemon->signals_fd = -1;
    notify_open();
    crashes_catch();
    const struct legacy *legacy = restart_legacy();
    bool served = socket_dir_open(&daemon->dir, config->socket, config->group, legacy->lock_fd,
                                  legacy->listener_fd >= 0, error) &&
                  restart_prepare(config, daemon->dir.lock_fd, error) && serve(daemon, error);
    restart_forbid();
    socket_dir_close(&daemon->dir);
    free(daemon);
    return served;
}
