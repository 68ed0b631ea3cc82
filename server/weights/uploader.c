#include "server/weights/uploader.h"

#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/host.h"
#include "protocol/transport.h"

enum {
    CPUS_PER_THREAD = 4,
    MOST_AUTO_THREADS = 4
};

void uploader_configure(struct uploader *uploader, const struct config *config) {
    int64_t automatic = clamp(host_threads() / CPUS_PER_THREAD, 1, MOST_AUTO_THREADS);
    uploader->threads_per_tenant =
        config->upload_threads != CONFIG_AUTO ? (int)config->upload_threads : (int)automatic;
}

void uploader_init(struct uploader *uploader, struct mailbox *mailbox, const struct config *config) {
    uploader->mailbox = mailbox;
    uploader_configure(uploader, config);
    TAILQ_INIT(&uploader->waiting);
}

static struct tenant *tenant_of(const struct upload_task *task) {
    return task->batch.buffer->binding->tenant;
}

static void *run(void *context) {
    struct upload_task *task = context;
    task->succeeded = batch_run(&task->batch, task->threads, &task->error);
    close_fd(&task->batch.fd);
    mailbox_post(task->uploader->mailbox, &task->ended);
    return NULL;
}

static void start(struct upload_task *task) {
    int cause = pthread_create(&task->thread, NULL, run, task);
    task->started = cause == 0;
    if (task->started)
        return;
    task->succeeded =
        fail(&task->error, KILN_SYSTEM_ERROR, "cannot start a thread to upload: %s", strerror(cause));
    close_fd(&task->batch.fd);
    mailbox_post(task->uploader->mailbox, &task->ended);
}

/* The tenant's free threads are divided among its waiting tasks, oldest first. */
static void start_waiting(struct uploader *uploader, struct tenant *tenant) {
    for (struct upload_task *task = TAILQ_FIRST(&uploader->waiting), *next;
         task && tenant->upload_threads < uploader->threads_per_tenant; task = next) {
        next = TAILQ_NEXT(task, link);
        if (tenant_of(task) != tenant)
            continue;
        int share = (uploader->threads_per_tenant - tenant->upload_threads) / tenant->waiting_uploads--;
        task->threads = (int)smaller(larger(share, 1), (int64_t)batch_width(&task->batch));
        tenant->upload_threads += task->threads;
        TAILQ_REMOVE(&uploader->waiting, task, link);
        start(task);
    }
}

static void on_ended(void *context) {
    struct upload_task *task = context;
    if (task->started)
        pthread_join(task->thread, NULL);
    tenant_of(task)->upload_threads -= task->threads;
    start_waiting(task->uploader, tenant_of(task));
    task->finish(task);
}

void uploader_add(struct uploader *uploader, struct upload_task *task) {
    task->uploader = uploader;
    task->ended = (struct letter){.deliver = on_ended, .context = task};
    TAILQ_INSERT_TAIL(&uploader->waiting, task, link);
    tenant_of(task)->waiting_uploads++;
    start_waiting(uploader, tenant_of(task));
}
