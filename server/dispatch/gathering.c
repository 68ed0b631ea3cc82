#include "server/dispatch/gathering.h"

#include <stdlib.h>

/* Those that a gathering waits for. */
struct outlook {
    int running, expected;
    int64_t last_end, last_due; /* of the expected */
};

static int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static size_t hash(uintptr_t key, int bits) {
    return (size_t)((uint64_t)key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}

static struct habit *habit_with(struct contender *contender, uintptr_t key) {
    struct habit *habit = &contender->habits[hash(key, CONTENDER_HABIT_BITS)];
    if (habit->key != key)
        *habit = (struct habit){.key = key, .next_key = key};
    return habit;
}

static struct gathering *find(const struct gatherings *all, uintptr_t key) {
    struct gathering *gathering = LIST_FIRST(&all->buckets[hash(key, GATHERING_BUCKET_BITS)]);
    while (gathering && gathering->key != key)
        gathering = LIST_NEXT(gathering, bucket_link);
    return gathering;
}

static struct gathering *find_or_create(struct gatherings *all, uintptr_t key) {
    struct gathering *gathering = find(all, key);
    if (gathering || !(gathering = malloc(sizeof *gathering)))
        return gathering;
    gathering->key = key;
    TAILQ_INIT(&gathering->ready);
    TAILQ_INIT(&gathering->coming);
    struct gathering_bucket *bucket = &all->buckets[hash(key, GATHERING_BUCKET_BITS)];
    LIST_INSERT_HEAD(bucket, gathering, bucket_link);
    return gathering;
}

static void free_if_empty(struct gathering *gathering) {
    if (!gathering || !TAILQ_EMPTY(&gathering->ready) || !TAILQ_EMPTY(&gathering->coming))
        return;
    LIST_REMOVE(gathering, bucket_link);
    free(gathering);
}

/* Returns the gathering that it was in, which may now be empty. */
static struct gathering *step_out(struct contender *contender) {
    struct gathering *gathering = contender->gathering;
    contender->gathering = NULL;
    if (gathering && contender->attendance == ATTENDANCE_READY) {
        TAILQ_REMOVE(&gathering->ready, contender, gathering_link);
        if (TAILQ_EMPTY(&gathering->ready))
            LIST_REMOVE(gathering, open_link);
    } else if (gathering) {
        TAILQ_REMOVE(&gathering->coming, contender, gathering_link);
    }
    return gathering;
}

void gathering_leave(struct contender *contender) {
    free_if_empty(step_out(contender));
    contender->attendance = ATTENDANCE_NONE;
}

static void learn(struct contender *contender, uintptr_t key, int64_t now) {
    struct habit *habit = habit_with(contender, contender->key);
    record_note(&contender->punctuality, key == habit->next_key && now <= contender->due);
    habit->next_key = key;
}

bool gathering_arrive(struct gatherings *all, struct contender *contender, uintptr_t key, int rows,
                      int64_t now) {
    contender->rows = rows;
    if (contender->attendance == ATTENDANCE_READY && contender->key == key)
        return true;
    if (contender->attendance == ATTENDANCE_EXPECTED)
        learn(contender, key, now);
    struct gathering *before = step_out(contender), *gathering = find_or_create(all, key);
    contender->attendance = gathering ? ATTENDANCE_READY : ATTENDANCE_NONE;
    contender->gathering = gathering;
    contender->key = key;
    contender->since = now;
    if (gathering && TAILQ_EMPTY(&gathering->ready)) {
        gathering->had_quorum = false;
        LIST_INSERT_HEAD(&all->open, gathering, open_link);
    }
    if (gathering)
        TAILQ_INSERT_TAIL(&gathering->ready, contender, gathering_link);
    free_if_empty(before);
    return gathering != NULL;
}

void gathering_begin_step(struct gatherings *all, struct contender *contender) {
    if (contender->attendance != ATTENDANCE_READY)
        return;
    struct gathering *before = step_out(contender);
    contender->attendance = ATTENDANCE_RUNNING;
    contender->step_ns = 0;
    if (record_is_good(contender->punctuality))
        contender->gathering = find_or_create(all, habit_with(contender, contender->key)->next_key);
    if (contender->gathering)
        TAILQ_INSERT_TAIL(&contender->gathering->coming, contender, gathering_link);
    free_if_empty(before);
}

/* A wait as long as the step that it saves would gain nothing. */
void gathering_end_step(struct gatherings *all, struct contender *contender, int64_t now) {
    if (contender->attendance != ATTENDANCE_RUNNING)
        return;
    struct habit *habit = habit_with(contender, contender->key);
    habit->step_ns = contender->step_ns;
    int64_t window_ns = habit_with(contender, habit->next_key)->step_ns * 3 / 4;
    contender->attendance = ATTENDANCE_EXPECTED;
    contender->since = now;
    contender->due = now + (window_ns < all->longest_wait_ns ? window_ns : all->longest_wait_ns);
}

/* Counts those of class `lowest` or higher, and lets go of all that are overdue. */
static struct outlook look_out(struct gathering *gathering, enum service_class lowest, int64_t now) {
    struct outlook outlook = {0};
    for (struct contender *each = TAILQ_FIRST(&gathering->coming), *next; each; each = next) {
        next = TAILQ_NEXT(each, gathering_link);
        if (each->attendance == ATTENDANCE_RUNNING) {
            outlook.running += each->service_class <= lowest;
        } else if (each->due <= now) {
            step_out(each);
        } else if (each->service_class <= lowest) {
            outlook.expected++;
            outlook.last_end = later(outlook.last_end, each->since);
            outlook.last_due = later(outlook.last_due, each->due);
        }
    }
    return outlook;
}

bool gathering_is_ripe(const struct gatherings *all, struct gathering *gathering, int64_t now) {
    struct contender *oldest = TAILQ_FIRST(&gathering->ready);
    enum service_class highest = CLASS_BATCH;
    int ready = 0, rows = 0;
    int64_t last_arrival = 0;
    for (const struct contender *each = oldest; each; each = TAILQ_NEXT(each, gathering_link)) {
        if ((rows += each->rows) >= GATHERING_MAX_ROWS)
            return gathering->had_quorum = true;
        ready++;
        highest = each->service_class < highest ? each->service_class : highest;
        last_arrival = each->since;
    }
    int64_t waited_ns = now - oldest->since;
    gathering->had_quorum |= ready >= all->quorum;
    if (!gathering->had_quorum)
        return waited_ns >= all->longest_wait_ns;
    if (TAILQ_EMPTY(&gathering->coming) || all->longest_wait_ns == 0)
        return true;
    struct outlook outlook = look_out(gathering, highest, now);
    int64_t step_ns = habit_with(oldest, gathering->key)->step_ns;
    /* To start behind a running step would leave two groups that take turns for ever. */
    if (outlook.running)
        return waited_ns >= all->longest_wait_ns + 2 * step_ns;
    /* Waiting costs each ready run that time, and saves each expected one a step. A newcomer knows no step.
     */
    int64_t lull_ns = now - later(last_arrival, outlook.last_end);
    step_ns = later(step_ns, outlook.last_due - outlook.last_end);
    return !outlook.expected || lull_ns * ready >= step_ns * outlook.expected;
}

bool gathering_has_company(struct gatherings *all, const struct contender *contender, uintptr_t key,
                           int64_t now) {
    struct gathering *gathering = find(all, key);
    if (all->quorum > 1 || !gathering)
        return all->quorum > 1;
    struct outlook outlook = look_out(gathering, contender->service_class, now);
    bool found = !TAILQ_EMPTY(&gathering->ready) ||
                 outlook.running + outlook.expected > (contender->gathering == gathering);
    free_if_empty(gathering);
    return found;
}

int gathering_list(struct contender *chosen, struct contender **company) {
    int count = 0;
    for (enum service_class class = 0; class < CLASS_COUNT; class ++) {
        if (chosen->service_class == class && count < GATHERING_MAX_ROWS)
            company[count++] = chosen;
        struct contender *each = chosen->gathering ? TAILQ_FIRST(&chosen->gathering->ready) : NULL;
        for (; each && count < GATHERING_MAX_ROWS; each = TAILQ_NEXT(each, gathering_link))
            if (each != chosen && each->service_class == class)
                company[count++] = each;
    }
    return count;
}
