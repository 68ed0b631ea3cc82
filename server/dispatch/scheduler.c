#include "server/dispatch/scheduler.h"

#include <stddef.h>

/* Each is a few hundred microseconds on a large GPU: long beside a flush, short beside a slice. */
#define TURN_MAX_FLOPS 2e11
#define TURN_MAX_BYTES 1e9

void scheduler_init(struct scheduler *scheduler, int64_t slice_ns) {
    *scheduler = (struct scheduler){.slice_ns = slice_ns};
    TAILQ_INIT(&scheduler->line);
}

void scheduler_add(struct scheduler *scheduler, struct contender *contender) {
    if (!contender->waiting)
        TAILQ_INSERT_TAIL(&scheduler->line, contender, link);
    contender->waiting = true;
}

void scheduler_remove(struct scheduler *scheduler, struct contender *contender) {
    if (contender->waiting)
        TAILQ_REMOVE(&scheduler->line, contender, link);
    contender->waiting = false;
    if (scheduler->latest == contender)
        scheduler->latest = NULL;
}

void scheduler_put_back(struct scheduler *scheduler, struct contender *contender) {
    scheduler_remove(scheduler, contender);
    TAILQ_INSERT_HEAD(&scheduler->line, contender, link);
    contender->waiting = true;
}

static struct contender *first_other_than(const struct scheduler *scheduler,
                                          const struct contender *contender) {
    struct contender *first = TAILQ_FIRST(&scheduler->line);
    return first && first == contender ? TAILQ_NEXT(first, link) : first;
}

struct contender *scheduler_next(struct scheduler *scheduler, int queued_turns) {
    if (queued_turns >= SCHEDULER_MAX_TURNS || TAILQ_EMPTY(&scheduler->line))
        return NULL;
    /* A busy contender is back in line at once, ahead of any who arrive during its turn. */
    struct contender *next = first_other_than(scheduler, scheduler->latest);
    next = next ? next : TAILQ_FIRST(&scheduler->line);
    scheduler_remove(scheduler, next);
    scheduler->latest = next;
    return next;
}

bool scheduler_turn_has_room(const struct turn *turn) {
    return turn->steps < TURN_MAX_STEPS && turn->copies < TURN_MAX_COPIES && turn->flops < TURN_MAX_FLOPS &&
           turn->bytes < TURN_MAX_BYTES;
}

bool scheduler_should_yield(const struct scheduler *scheduler, const struct contender *running,
                            int64_t ran_ns, bool rival_queued) {
    return ran_ns >= scheduler->slice_ns && (rival_queued || first_other_than(scheduler, running));
}
