/* The work that waits in one queue, and the rules for handing out its tiles. No threads and no locks here. */
#ifndef KILN_KERNELS_CPU_BACKLOG_H
#define KILN_KERNELS_CPU_BACKLOG_H

#include "kernels/core/device.h"
#include "kernels/cpu/launch.h"

/* From malloc; the backlog frees it. */
struct backlog_entry {
    struct backlog_entry *next;
    const struct cpu_launch *launch;
    int64_t *cursor; /* where a stop leaves the next tile's number; NULL for work that never stops */
    bool resume;
};

/* Zero it and set `least_tiles`. */
struct backlog {
    int64_t least_tiles; /* how many tiles a launch runs before it heeds a yield */
    struct backlog_entry *head, *tail;
    uint64_t last_ticket;
    struct queue_progress progress;
    bool yielding;

    /* The head's tiles, once it has begun. */
    bool begun;
    int64_t tiles, first, next, stage_end, running;
    struct index_fault fault; /* that they have found */
    int64_t faulty_claim;     /* its first tile */
};

struct claim {
    const struct cpu_launch *launch;
    int64_t first, count;
    struct index_fault fault; /* that its tiles found */
};

/* Returns the entry's ticket. */
uint64_t backlog_push(struct backlog *backlog, struct backlog_entry *entry);

/* False when no tile can start now. */
bool backlog_claim(struct backlog *backlog, struct claim *claim);

/* True when that ended a stage or a launch, or stopped one. */
bool backlog_complete(struct backlog *backlog, const struct claim *claim);

enum help {
    HELP_NONE,
    HELP_AWAKE, /* the tiles are not worth waking a worker */
    HELP_ANY
};

/* Which workers to call to the tiles that could start now. */
enum help backlog_wanted_help(const struct backlog *backlog);

void backlog_request_yield(struct backlog *backlog);

/* Drops what waits and withdraws the yield. No tile may be running. */
void backlog_reset(struct backlog *backlog);

#endif
