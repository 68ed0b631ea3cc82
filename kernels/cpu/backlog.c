#include "kernels/cpu/backlog.h"

#include <stdlib.h>

#include "kernels/core/arithmetic.h"

static void drop_head(struct backlog *backlog) {
    struct backlog_entry *entry = backlog->head;
    backlog->head = entry->next;
    backlog->begun = false;
    free(entry);
}

static void drop_all(struct backlog *backlog) {
    while (backlog->head)
        drop_head(backlog);
}

uint64_t backlog_push(struct backlog *backlog, struct backlog_entry *entry) {
    entry->next = NULL;
    if (backlog->progress.stopped) {
        free(entry);
    } else {
        *(backlog->head ? &backlog->tail->next : &backlog->head) = entry;
        backlog->tail = entry;
    }
    return ++backlog->last_ticket;
}

static void open_stage(struct backlog *backlog) {
    const struct cpu_launch *launch = backlog->head->launch;
    int64_t end = launch->stage_end ? launch->stage_end(launch, backlog->next) : launch->tiles;
    backlog->stage_end = smaller(end, backlog->tiles);
}

static void begin_head(struct backlog *backlog) {
    const struct backlog_entry *entry = backlog->head;
    const struct cpu_launch *launch = entry->launch;
    backlog->tiles = launch->live_tiles ? clamp(*launch->live_tiles, 1, launch->tiles) : launch->tiles;
    backlog->first = entry->resume ? clamp(*entry->cursor, 0, backlog->tiles - 1) : 0;
    backlog->next = backlog->first;
    backlog->begun = true;
    open_stage(backlog);
}

static int64_t yield_limit(const struct backlog *backlog) {
    return backlog->yielding && backlog->head->cursor ? backlog->first + backlog->least_tiles : INT64_MAX;
}

static int64_t ready_tiles(const struct backlog *backlog) {
    if (backlog->fault.operand != INDEX_NONE)
        return 0;
    return smaller(backlog->stage_end, yield_limit(backlog)) - backlog->next;
}

bool backlog_claim(struct backlog *backlog, struct claim *claim) {
    if (!backlog->head)
        return false;
    if (!backlog->begun)
        begin_head(backlog);
    const struct cpu_launch *launch = backlog->head->launch;
    int64_t count = smaller(ready_tiles(backlog), larger(launch->grain, 1));
    if (count <= 0)
        return false;
    *claim = (struct claim){.launch = launch, .first = backlog->next, .count = count};
    backlog->next += count;
    backlog->running += count;
    return true;
}

/* Moves on when no tile is running and none is ready. */
static bool advance(struct backlog *backlog) {
    if (!backlog->begun || backlog->running > 0 || ready_tiles(backlog) > 0)
        return false;
    if (backlog->fault.operand != INDEX_NONE) {
        backlog->progress.fault = backlog->fault;
        backlog->progress.stopped = true;
        drop_all(backlog);
    } else if (backlog->next == backlog->tiles) {
        backlog->progress.finished++;
        drop_head(backlog);
        if (backlog->head)
            begin_head(backlog);
    } else if (backlog->next >= yield_limit(backlog)) {
        *backlog->head->cursor = backlog->next;
        backlog->progress.stopped = true;
        drop_all(backlog);
    } else {
        open_stage(backlog);
    }
    return true;
}

bool backlog_complete(struct backlog *backlog, const struct claim *claim) {
    backlog->running -= claim->count;
    if (claim->fault.operand != INDEX_NONE &&
        (backlog->fault.operand == INDEX_NONE || claim->first < backlog->faulty_claim)) {
        backlog->fault = claim->fault;
        backlog->faulty_claim = claim->first;
    }
    return advance(backlog);
}

enum help backlog_wanted_help(const struct backlog *backlog) {
    if (!backlog->begun || ready_tiles(backlog) <= 0)
        return HELP_NONE;
    return !backlog->head->launch->is_tiny ? HELP_ANY : backlog->running ? HELP_AWAKE : HELP_NONE;
}

void backlog_request_yield(struct backlog *backlog) {
    backlog->yielding = true;
    advance(backlog);
}

void backlog_reset(struct backlog *backlog) {
    drop_all(backlog);
    backlog->yielding = false;
    backlog->fault.operand = INDEX_NONE;
    backlog->progress = (struct queue_progress){.finished = backlog->last_ticket};
}
