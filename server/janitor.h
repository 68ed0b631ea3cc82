/* Gives freed memory back to the system, on libuv's pool: mappings at once, and empty device blocks and
 * attached buffers after a pause, when the device is idle. The control thread's, except for janitor_alert. */
#ifndef KILN_SERVER_JANITOR_H
#define KILN_SERVER_JANITOR_H

#include <uv.h>

#include "server/mailbox.h"
#include "server/memory/buffer.h"
#include "server/merge/merger.h"

struct janitor {
    struct store *store;
    struct merger *merger;
    struct mailbox *mailbox;
    struct letter alert;
    uv_timer_t pause;
    bool trimmed_all; /* the pool's; gcc loads the flags below as one word, so it lies apart from them */
    uv_work_t sweep, trim;
    bool sweeping, trimming, trim_again, closed;
};

void janitor_open(struct janitor *janitor, uv_loop_t *loop, struct mailbox *mailbox, struct store *store,
                  struct merger *merger);
void janitor_close(struct janitor *janitor);

/* A store's on_garbage, with the janitor as its context. */
void janitor_alert(void *context);

#endif
