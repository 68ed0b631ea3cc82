/* The dispatcher: the thread that owns the lanes and the device's queue. It polls only lanes that were lately
 * active; the others sleep behind their bells. These calls are the control thread's, and none of them waits
 * but dispatcher_stop. Every answer is a letter posted to `outbox`. */
#ifndef KILN_SERVER_DISPATCH_DISPATCHER_H
#define KILN_SERVER_DISPATCH_DISPATCHER_H

#include "server/dispatch/lane.h"

struct dispatcher;

/* If the device is lost and no restart is wanted, `lost` is posted and dispatcher_fault says why. */
bool dispatcher_start(struct resources *resources, struct mailbox *outbox, struct letter *lost,
                      struct dispatcher **dispatcher, struct error *error);
const struct error *dispatcher_fault(const struct dispatcher *dispatcher);

/* A call to the device failed: finds out whether it is lost. */
void dispatcher_check_device(struct dispatcher *dispatcher);

/* For any thread that watches it. The time changes whenever work goes onto the device or comes off it. */
struct mailbox *dispatcher_inbox(struct dispatcher *dispatcher);
int64_t dispatcher_last_progress(const struct dispatcher *dispatcher);
void dispatcher_ask_to_yield(struct dispatcher *dispatcher);

/* After every lane is detached. */
void dispatcher_stop(struct dispatcher *dispatcher);

void dispatcher_attach(struct dispatcher *dispatcher, struct lane *lane);

/* Stops the lane's running job and drops the rest. Answers once the device has let go of it. */
void dispatcher_detach(struct lane *lane, struct letter *answer);

/* A lane takes one of these two at a time. The first answers once the jobs up to `after` have completed or
 * the lane has ended. The second answers once no later job can name the buffer. */
void dispatcher_await(struct lane *lane, uint64_t after, struct letter *answer);
void dispatcher_release(struct lane *lane, struct buffer *buffer, uint64_t after, struct letter *answer);

/* Offers the table to the engine, between rounds of work, and answers once `table` is the old one or `error`
 * is set. One at a time. */
void dispatcher_take_table(struct dispatcher *dispatcher, struct table *table, struct error *error,
                           struct letter *answer);

/* Answers once it follows the settings that `resources` and the tenants have now. One at a time. */
void dispatcher_take_settings(struct dispatcher *dispatcher, struct letter *answer);

/* Refuses new jobs, and answers once those already submitted have been reported. */
void dispatcher_drain(struct dispatcher *dispatcher, struct letter *answer);

#endif
