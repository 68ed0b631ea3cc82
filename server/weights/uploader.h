/* Runs batches on threads of their own, a few for each tenant. A slow or hung file thus holds up only the
 * uploads of its tenant, and never libuv's pool. The control thread's. */
#ifndef KILN_SERVER_WEIGHTS_UPLOADER_H
#define KILN_SERVER_WEIGHTS_UPLOADER_H

#include "server/mailbox.h"
#include "server/weights/batch.h"

/* Set the first three fields. It must live until `finish` is called, which is never before uploader_add
 * returns. The uploader closes batch.fd, as even that can be slow. */
struct upload_task {
    struct batch batch;
    void (*finish)(struct upload_task *task);
    void *context;

    bool succeeded;
    struct error error;

    struct uploader *uploader;
    pthread_t thread;
    int threads;
    bool started;
    struct letter ended;
    TAILQ_ENTRY(upload_task) link;
};

struct uploader {
    struct mailbox *mailbox;
    int threads_per_tenant;
    TAILQ_HEAD(, upload_task) waiting;
};

void uploader_init(struct uploader *uploader, struct mailbox *mailbox, const struct config *config);
void uploader_configure(struct uploader *uploader, const struct config *config);
void uploader_add(struct uploader *uploader, struct upload_task *task);

#endif
