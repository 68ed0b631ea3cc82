/* The adaptive wait. Runs with one merge key gather, and wait briefly for contenders that are about to bring
 * another. A contender is about to if it has lately come back in time, with the key that its habits foretold.
 */
#ifndef KILN_SERVER_DISPATCH_GATHERING_H
#define KILN_SERVER_DISPATCH_GATHERING_H

#include "server/dispatch/contender.h"

enum {
    GATHERING_MAX_ROWS = 64,
    GATHERING_BUCKET_BITS = 8,
};

/* It exists while it has contenders. */
struct gathering {
    LIST_ENTRY(gathering) bucket_link, open_link;
    uintptr_t key;
    bool had_quorum;                       /* since it opened */
    TAILQ_HEAD(, contender) ready, coming; /* the first in the order of arrival */
};

/* Zero it, and set the first two fields. */
struct gatherings {
    int64_t longest_wait_ns;
    int quorum;                  /* fewer runs than this wait for that long */
    LIST_HEAD(, gathering) open; /* those with a ready run */
    LIST_HEAD(gathering_bucket, gathering) buckets[1 << GATHERING_BUCKET_BITS];
};

/* It has a ready run, whose key is not 0. False if memory ran out, and then it is in no gathering. */
bool gathering_arrive(struct gatherings *all, struct contender *contender, uintptr_t key, int rows,
                      int64_t now);

/* It is no longer ready, nor waited for. */
void gathering_leave(struct contender *contender);

/* Its ready run starts; and that run has ended, after contender->step_ns on the device. */
void gathering_begin_step(struct gatherings *all, struct contender *contender);
void gathering_end_step(struct gatherings *all, struct contender *contender, int64_t now);

/* Whether an open gathering should wait no longer. */
bool gathering_is_ripe(const struct gatherings *all, struct gathering *gathering, int64_t now);

/* Whether a run with this key would meet, or should wait for, another contender's. */
bool gathering_has_company(struct gatherings *all, const struct contender *contender, uintptr_t key,
                           int64_t now);

/* Fills `company` with up to GATHERING_MAX_ROWS of those that are ready with `chosen`: higher classes first,
 * then `chosen`, then in the order of arrival. Returns their count. */
int gathering_list(struct contender *chosen, struct contender **company);

#endif
