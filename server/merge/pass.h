/* A pass: runs of one blueprint, from different connections, as one list of launches that reads the weights
 * once. The dispatcher's thread only.
 *
 * The host reads a member's shared inputs in pass_begin and writes its shared outputs in pass_end. So its
 * connection must have nothing else in flight between the two, and its job must stay open, with its recipe,
 * until pass_end. That holds for a member that fails, dies or is cancelled too: it rides on, and when no
 * member wants the result any more the pass may be ended early. */
#ifndef KILN_SERVER_MERGE_PASS_H
#define KILN_SERVER_MERGE_PASS_H

#include "server/census.h"
#include "server/merge/candidate.h"

enum {
    PASS_MAX_ROWS = 64
};

enum admission {
    ADMISSION_JOINED,
    ADMISSION_LATER, /* it is untouched and still ready: offer it again, in any company */
    ADMISSION_SOLO,  /* issue its own recipe this time, which also reports a bad index that the host saw */
    ADMISSION_FAILED /* its error is set */
};

struct applicant {
    const struct offer *offer;
    struct error *error;      /* its job's: set by pass_begin or pass_fault when the job fails */
    enum admission admission; /* set by pass_begin */
};

struct pass;

/* Takes from 1 to PASS_MAX_ROWS offers with one blueprint. Those whose rows do not fit are left for later.
 * NULL when none joined, as happens while a new stage is planned, a fraction of a millisecond in each call.
 * It keeps the `offer` and `error` pointers of those that joined. */
struct pass *pass_begin(struct applicant *applicants, int count);

/* These follow plan.h. Launches are numbered from 0, and the pass has cursors of its own, so it may stop for
 * a yield and wait for any time before the stopped launch is queued again with `resume`. */
size_t pass_launch_count(const struct pass *pass);
size_t pass_segment_end(const struct pass *pass, size_t index);
bool pass_launch_segment(struct pass *pass, size_t first, struct queue *queue, bool resume,
                         uint64_t *last_ticket, struct error *error);

/* Of the ops that its members share. */
const struct tally *pass_tally(const struct pass *pass);

/* An estimate for the launches from `first` to pass_segment_end. */
struct op_cost pass_segment_cost(const struct pass *pass, size_t first);

/* The queue has stopped at launch `index` with a bad index. Sets the error of the member that it belongs to,
 * and changes the launches from `index` on, and their count, to go on without it: queue `index` again,
 * without `resume`. False if no launch is left that any member needs, and then all their errors are set. */
bool pass_fault(struct pass *pass, size_t index, const struct index_fault *fault);

/* When nothing of it is on the queue. If `completed`, all its launches have run, and each member whose error
 * is still KILN_OK gets its outputs. */
void pass_end(struct pass *pass, bool completed);

#endif
