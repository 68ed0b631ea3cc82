#include "server/reloader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/budget.h"
#include "server/daemon.h"
#include "server/descriptors.h"
#include "server/log.h"
#include "server/notify.h"
#include "server/recovery/restart.h"

static void begin(struct daemon *daemon);

static size_t named_count(const struct postponed *postponed) {
    return postponed->count < MOST_POSTPONED ? postponed->count : MOST_POSTPONED;
}

static void answer(const struct reloader *reloader, struct request *request) {
    if (reloader->error.status != KILN_OK) {
        request->error = reloader->error;
        request_fail(request);
        return;
    }
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 6);
    put_bool(writer, "settings_changed", reloader->settings_changed);
    put_uint(writer, "needs_restart_count", reloader->postponed.count);
    put_array(writer, "needs_restart", named_count(&reloader->postponed));
    for (size_t i = 0; i < named_count(&reloader->postponed); i++)
        put_text(writer, NULL, reloader->postponed.names[i]);
    put_uint(writer, "passed_over", reloader->passed_over);
    put_uint(writer, "rows", reloader->rows);
    put_uint(writer, "site_rows", reloader->site_rows);
    request_succeed(request);
}

static void report(const struct reloader *reloader) {
    if (reloader->error.status != KILN_OK) {
        log_line("the settings and the tables stay as they were: %s", reloader->error.message);
        return;
    }
    for (size_t i = 0; i < named_count(&reloader->postponed); i++)
        log_line("%s needs a stop and start, and keeps its value", reloader->postponed.names[i]);
    if (reloader->settings_changed)
        log_line("reloaded the settings");
    log_line("reloaded the tables: %zu rows, %zu of them the site's", reloader->rows, reloader->site_rows);
}

static void discard(struct config **config) {
    if (*config)
        config_clear(*config);
    free(*config);
    *config = NULL;
}

static void count(struct daemon *daemon, kiln_status status) {
    ++*(status == KILN_OK ? &daemon->reloader.succeeded : &daemon->reloader.failed);
    tracer_record(&daemon->resources.tracer,
                  &(struct trace_event){.kind = TRACE_RELOAD, .status = status, .ended = clock_ns()});
}

static void finish(void *context) {
    struct daemon *daemon = context;
    struct reloader *reloader = &daemon->reloader;
    bool refused = reloader->error.status != KILN_OK;
    report(reloader);
    if (daemon->stage == STAGE_SERVING)
        notify_service_manager("READY=1\nSTATUS=Serving %s%s%s", daemon->resources.store.device->info.spec,
                               refused ? "; the reload was refused: " : "",
                               refused ? reloader->error.message : "");
    discard(&reloader->draft);
    discard(&reloader->replaced);
    count(daemon, reloader->error.status);
    table_free(&reloader->table);
    for (struct request *request; (request = SLIST_FIRST(&reloader->current));) {
        SLIST_REMOVE_HEAD(&reloader->current, waiting);
        answer(reloader, request);
    }
    reloader->is_running = false;
    if (reloader->is_wanted && daemon->stage != STAGE_CLOSED)
        begin(daemon);
}

static void adopt_draft(struct daemon *daemon) {
    struct reloader *reloader = &daemon->reloader;
    const struct config *config = reloader->draft;
    reloader->replaced = reloader->latest;
    reloader->latest = reloader->draft;
    reloader->draft = NULL;
    if (config->connections != daemon->resources.config->connections)
        daemon->connection_limit = descriptors_afford(config->connections);
    daemon->resources.config = config;
    budget_apply(config, &daemon->catalog);
    uploader_configure(&daemon->uploader, config);
    sentry_configure(&daemon->sentry, config);
    struct error cause;
    if (!restart_prepare(config, daemon->dir.lock_fd, &cause))
        log_line("%s", cause.message);
}

static void take_settings(void *context) {
    struct daemon *daemon = context;
    struct reloader *reloader = &daemon->reloader;
    bool accepted = reloader->error.status == KILN_OK && daemon->stage != STAGE_CLOSED;
    reloader->settings_changed = accepted && !configs_equal(reloader->draft, daemon->resources.config);
    if (reloader->settings_changed)
        adopt_draft(daemon);
    if (accepted)
        tenants_configure(&daemon->tenants, daemon->resources.config, &reloader->postponed);
    reloader->done = (struct letter){.deliver = finish, .context = daemon};
    if (reloader->settings_changed)
        dispatcher_take_settings(daemon->dispatcher, &reloader->done);
    else
        finish(daemon);
}

static bool read_settings(struct reloader *reloader, const struct config *current) {
    reloader->postponed.count = 0;
    reloader->draft = calloc(1, sizeof *reloader->draft);
    if (!reloader->draft)
        return fail(&reloader->error, KILN_OUT_OF_MEMORY, "no host memory for the settings");
    return config_read(reloader->source, reloader->draft, &reloader->error) &&
           config_postpone(reloader->draft, current, &reloader->postponed, &reloader->error);
}

static void read_files(uv_work_t *work) {
    struct daemon *daemon = work->data;
    struct reloader *reloader = &daemon->reloader;
    if (read_settings(reloader, daemon->resources.config) &&
        engine_read_tables(daemon->resources.engine, &reloader->table, &reloader->error))
        reloader->error.status = KILN_OK;
    reloader->rows = reloader->table.row_count;
    reloader->passed_over = reloader->table.passed_over;
    reloader->site_rows = 0;
    for (size_t i = 0; i < reloader->rows; i++)
        reloader->site_rows += reloader->table.rows[i].origin.is_site;
}

static void hand_over(uv_work_t *work, int status) {
    struct daemon *daemon = work->data;
    struct reloader *reloader = &daemon->reloader;
    (void)status;
    reloader->done = (struct letter){.deliver = take_settings, .context = daemon};
    if (reloader->error.status == KILN_OK)
        dispatcher_take_table(daemon->dispatcher, &reloader->table, &reloader->error, &reloader->done);
    else
        finish(daemon);
}

static void begin(struct daemon *daemon) {
    struct reloader *reloader = &daemon->reloader;
    reloader->is_running = true;
    reloader->is_wanted = false;
    if (daemon->stage == STAGE_SERVING)
        notify_service_manager("RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_ns() / NS_PER_US);
    reloader->current.slh_first = SLIST_FIRST(&reloader->next);
    SLIST_INIT(&reloader->next);
    reloader->work.data = daemon;
    uv_queue_work(&daemon->loop, &reloader->work, read_files, hand_over);
}

void reloader_start(struct daemon *daemon, struct request *request) {
    struct reloader *reloader = &daemon->reloader;
    reloader->is_wanted = true;
    if (request)
        SLIST_INSERT_HEAD(&reloader->next, request, waiting);
    if (!reloader->is_running)
        begin(daemon);
}

bool start_reload(struct request *request) {
    if (!request_check_administrator(request, "reload the settings and the tables"))
        return false;
    reloader_start(request->daemon, request);
    return true;
}

void reloader_close(struct reloader *reloader) {
    discard(&reloader->draft);
    discard(&reloader->replaced);
    discard(&reloader->latest);
}
