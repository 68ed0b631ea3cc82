#include "server/reloader.h"

#include "server/daemon.h"
#include "server/log.h"

static void begin(struct daemon *daemon);

static void answer(const struct reloader *reloader, struct request *request) {
    if (reloader->error.status != KILN_OK) {
        request->error = reloader->error;
        request_fail(request);
        return;
    }
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 3);
    put_uint(writer, "passed_over", reloader->passed_over);
    put_uint(writer, "rows", reloader->rows);
    put_uint(writer, "site_rows", reloader->site_rows);
    request_succeed(request);
}

static void finish(void *context) {
    struct daemon *daemon = context;
    struct reloader *reloader = &daemon->reloader;
    if (reloader->error.status == KILN_OK)
        log_line("reloaded the tables: %zu rows, %zu of them the site's", reloader->rows,
                 reloader->site_rows);
    else
        log_line("the tables stay as they were: %s", reloader->error.message);
    table_free(&reloader->table);
    for (struct request *request; (request = SLIST_FIRST(&reloader->current));) {
        SLIST_REMOVE_HEAD(&reloader->current, waiting);
        answer(reloader, request);
    }
    reloader->is_running = false;
    if (reloader->is_wanted && daemon->stage != STAGE_CLOSED)
        begin(daemon);
}

static void read_tables(uv_work_t *work) {
    struct daemon *daemon = work->data;
    struct reloader *reloader = &daemon->reloader;
    if (engine_read_tables(daemon->resources.engine, &reloader->table, &reloader->error))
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
    reloader->done = (struct letter){.deliver = finish, .context = daemon};
    if (reloader->error.status == KILN_OK)
        dispatcher_take_table(daemon->dispatcher, &reloader->table, &reloader->error, &reloader->done);
    else
        finish(daemon);
}

static void begin(struct daemon *daemon) {
    struct reloader *reloader = &daemon->reloader;
    reloader->is_running = true;
    reloader->is_wanted = false;
    reloader->current.slh_first = SLIST_FIRST(&reloader->next);
    SLIST_INIT(&reloader->next);
    reloader->work.data = daemon;
    uv_queue_work(&daemon->loop, &reloader->work, read_tables, hand_over);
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
    if (!request_check_administrator(request, "reload the tables"))
        return false;
    reloader_start(request->daemon, request);
    return true;
}

void reloader_close(struct reloader *reloader) {
    table_free(&reloader->table);
}
