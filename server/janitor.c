#include "server/janitor.h"

enum {
    TRIM_PAUSE_MS = 1000
};

static void start_sweep(struct janitor *janitor);
static void schedule_trim(struct janitor *janitor);

static void sweep(uv_work_t *work) {
    store_sweep(((struct janitor *)work->data)->store);
}

static void after_sweep(uv_work_t *work, int status) {
    (void)status;
    struct janitor *janitor = work->data;
    janitor->sweeping = false;
    start_sweep(janitor);
}

static void start_sweep(struct janitor *janitor) {
    if (janitor->closed || janitor->sweeping || !janitor->store->dead_mappings)
        return;
    janitor->sweeping = true;
    uv_queue_work(janitor->pause.loop, &janitor->sweep, sweep, after_sweep);
}

static void trim(uv_work_t *work) {
    struct janitor *janitor = work->data;
    bool detached_all = store_detach(janitor->store) && merger_trim(janitor->merger);
    janitor->trimmed_all = allocator_trim(janitor->store->allocator) && detached_all;
}

static void after_trim(uv_work_t *work, int status) {
    (void)status;
    struct janitor *janitor = work->data;
    janitor->trimming = false;
    start_sweep(janitor);
    if (janitor->trim_again || !janitor->trimmed_all)
        schedule_trim(janitor);
}

static void start_trim(uv_timer_t *pause) {
    struct janitor *janitor = pause->data;
    janitor->trimming = true;
    uv_queue_work(pause->loop, &janitor->trim, trim, after_trim);
}

static void schedule_trim(struct janitor *janitor) {
    janitor->trim_again = janitor->trimming;
    if (!janitor->closed && !janitor->trimming && !uv_is_active((uv_handle_t *)&janitor->pause))
        uv_timer_start(&janitor->pause, start_trim, TRIM_PAUSE_MS, 0);
}

static void on_alert(void *janitor) {
    start_sweep(janitor);
    schedule_trim(janitor);
}

void janitor_alert(void *context) {
    struct janitor *janitor = context;
    mailbox_post(janitor->mailbox, &janitor->alert);
}

void janitor_open(struct janitor *janitor, uv_loop_t *loop, struct mailbox *mailbox, struct store *store,
                  struct merger *merger) {
    *janitor = (struct janitor){.store = store,
                                .merger = merger,
                                .mailbox = mailbox,
                                .alert = {.deliver = on_alert, .context = janitor}};
    uv_timer_init(loop, &janitor->pause);
    janitor->pause.data = janitor->sweep.data = janitor->trim.data = janitor;
}

void janitor_close(struct janitor *janitor) {
    janitor->closed = true;
    uv_close((uv_handle_t *)&janitor->pause, NULL);
}
