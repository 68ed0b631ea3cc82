#include "server/dispatch/scheduler.h"

#include <stddef.h>

#include "protocol/clock.h"
#include "server/stats.h"

/* Each is a few hundred microseconds on a large GPU: long beside a flush, short beside a slice. */
#define TURN_MAX_FLOPS 2e11
#define TURN_MAX_BYTES 1e9

#define LEAST_QUANTUM_NS (500 * NS_PER_US)
#define CHARGE_PERIOD_NS (50 * NS_PER_US)
#define TILE_NS (100 * NS_PER_US) /* a yield takes about this long, so it gains nothing on a shorter wait */
#define LONGEST_HOLD_NS NS_PER_MS
#define WATCH_NS (100 * NS_PER_MS) /* how long after its last job a contender of a higher class is polled */
#define GUARD_NS NS_PER_S          /* and its class keeps lower ones from queueing ahead */

enum {
    STEP_SLICES = 4 /* a step of up to this many slices runs to its end */
};

void scheduler_configure(struct scheduler *scheduler, const struct scheduler_options *options) {
    scheduler->slice_ns = options->slice_ns;
    scheduler->shares.quantum_ns =
        options->slice_ns > LEAST_QUANTUM_NS ? options->slice_ns : LEAST_QUANTUM_NS;
    scheduler->shares.floor = options->floor_percent / 100.0;
    scheduler->gatherings.longest_wait_ns = options->merge_wait_ns;
    scheduler->gatherings.quorum = options->merge_quorum;
}

void scheduler_init(struct scheduler *scheduler, const struct scheduler_options *options) {
    *scheduler = (struct scheduler){0};
    scheduler_configure(scheduler, options);
    for (int i = 0; i < CLASS_COUNT; i++)
        scheduler->class_seen[i] = -GUARD_NS;
}

/* Until when the device might stand idle for one that is away. */
static int64_t hold_end(const struct contender *contender) {
    int64_t ns = contender->turn_ns / 2;
    return contender->last_seen + (ns < TILE_NS ? TILE_NS : ns < LONGEST_HOLD_NS ? ns : LONGEST_HOLD_NS);
}

void scheduler_offer(struct scheduler *scheduler, struct contender *contender, uintptr_t key, int rows,
                     int64_t now) {
    /* While the CPU works on a tile nobody looks, so the offer may be as old as the last tick. */
    if (contender->away)
        record_note(&contender->promptness,
                    (scheduler->turn_count ? scheduler->now : now) <= hold_end(contender));
    contender->away = false;
    contender->last_seen = scheduler->class_seen[contender->service_class] = now;
    if (key && gathering_arrive(&scheduler->gatherings, contender, key, rows, now))
        return;
    if (contender->attendance == ATTENDANCE_READY)
        gathering_leave(contender);
    shares_enter(&scheduler->shares, contender, false, now);
}

void scheduler_withdraw(struct contender *contender) {
    if (contender->attendance == ATTENDANCE_READY)
        gathering_leave(contender);
    shares_leave(contender);
}

void scheduler_forget(struct scheduler *scheduler, struct contender *contender) {
    gathering_leave(contender);
    shares_leave(contender);
    for (int i = 0; i < SCHEDULER_MAX_TURNS; i++)
        if (scheduler->recent[i] == contender)
            scheduler->recent[i] = NULL;
    if (scheduler->held_for == contender)
        scheduler->held_for = NULL;
}

/* Divides the time since the last charge among the leader and its riders, by rows. Returns the leader's part.
 */
static int64_t charge(struct scheduler *scheduler, struct contender *leader) {
    int64_t ns = scheduler->now - scheduler->charged_until, rows = leader->rows, leaders_part = ns;
    scheduler->charged_until = scheduler->now;
    for (const struct contender *rider = leader->next_rider; rider; rider = rider->next_rider)
        rows += rider->rows;
    for (struct contender *rider = leader->next_rider; rider; rider = rider->next_rider) {
        int64_t part = ns * rider->rows / rows;
        shares_charge(&scheduler->shares, rider, part, scheduler->now);
        stats_add(&rider->account->device_ns, (uint64_t)part);
        leaders_part -= part;
    }
    shares_charge(&scheduler->shares, leader, leaders_part, scheduler->now);
    stats_add(&leader->account->device_ns, (uint64_t)leaders_part);
    shares_elapse(&scheduler->shares, ns);
    return leaders_part;
}

static void reduce_promise(struct queued_turn *turn, double amount) {
    amount = amount < turn->promised ? amount : turn->promised;
    turn->promised -= amount;
    share_of(turn->leader)->promised -= amount;
}

static void charge_running(struct scheduler *scheduler) {
    struct queued_turn *running = &scheduler->turns[0];
    int64_t ns = scheduler->now - scheduler->charged_until, part = charge(scheduler, running->leader);
    running->charged_ns += part;
    reduce_promise(running, (double)part / running->leader->weight);
    for (struct contender *member = running->leader; member; member = member->next_rider)
        if (member->attendance == ATTENDANCE_RUNNING)
            member->step_ns += ns;
}

static void release_ripe_runs(struct scheduler *scheduler) {
    struct gathering *gathering = LIST_FIRST(&scheduler->gatherings.open);
    for (; gathering; gathering = LIST_NEXT(gathering, open_link)) {
        bool ripe = gathering_is_ripe(&scheduler->gatherings, gathering, scheduler->now);
        for (struct contender *each = TAILQ_FIRST(&gathering->ready); each;
             each = TAILQ_NEXT(each, gathering_link)) {
            if (ripe)
                shares_enter(&scheduler->shares, each, false, scheduler->now);
            else
                shares_leave(each);
        }
    }
}

/* It stays in line meanwhile, so that its class's clock does not pass it by. */
static void charge_hold(struct scheduler *scheduler) {
    struct contender *contender = scheduler->held_for;
    bool in_line = contender->in_line;
    shares_enter(&scheduler->shares, contender, false, scheduler->now);
    charge(scheduler, contender);
    if (!in_line)
        shares_leave(contender);
    scheduler->held_for = NULL;
}

void scheduler_tick(struct scheduler *scheduler, int64_t now) {
    scheduler->now = now;
    if (scheduler->held_for)
        charge_hold(scheduler);
    else if (scheduler->turn_count && now - scheduler->charged_until >= CHARGE_PERIOD_NS)
        charge_running(scheduler);
    release_ripe_runs(scheduler);
}

static bool must_give_way(const struct scheduler *scheduler, const struct contender *rival) {
    const struct queued_turn *running = &scheduler->turns[0];
    if (!rival || rival == running->leader)
        return false;
    const struct share *ours = share_of(running->leader), *theirs = share_of(rival);
    int64_t ran_ns = scheduler->now - running->began;
    bool overran = ran_ns >= scheduler->slice_ns * (running->is_step ? STEP_SLICES : 1);
    if (rival->service_class != running->leader->service_class)
        return shares_rank(&scheduler->shares, rival) < shares_rank(&scheduler->shares, running->leader) &&
               (rival->service_class < running->leader->service_class || overran);
    if (overran)
        return theirs == ours || theirs->used <= ours->used;
    /* It got the device only because the rival was away. */
    return !running->is_step && ran_ns >= TILE_NS &&
           shares_lags(&scheduler->shares, rival, running->used_before);
}

bool scheduler_should_yield(const struct scheduler *scheduler) {
    if (scheduler->turn_count == 0)
        return false;
    return must_give_way(scheduler, shares_first(&scheduler->shares, scheduler->turns[0].leader)) ||
           (scheduler->turn_count > 1 && must_give_way(scheduler, scheduler->turns[1].leader));
}

static bool is_guarded_against(const struct scheduler *scheduler, const struct contender *contender) {
    for (enum service_class higher = 0; higher < contender->service_class; higher++)
        if (scheduler->now - scheduler->class_seen[higher] < GUARD_NS)
            return true;
    return false;
}

static bool is_about_to_return(const struct contender *contender, int64_t now) {
    return record_is_good(contender->promptness) && !contender->in_line && !contender->next_rider &&
           (contender->turns > 0 || (contender->away && now < hold_end(contender)));
}

/* A tenant that submits only after its last completion is never in line when the next turn is chosen. To get
 * more than every other turn, it must have its place kept. */
static bool keeps_place_from(const struct scheduler *scheduler, const struct contender *absent,
                             const struct contender *next) {
    if (!absent || !is_about_to_return(absent, scheduler->now))
        return false;
    if (absent->service_class != next->service_class)
        return shares_rank(&scheduler->shares, absent) < shares_rank(&scheduler->shares, next);
    return shares_lags(&scheduler->shares, absent, share_of(next)->used + share_of(next)->promised);
}

static struct contender *first_in_line(const struct scheduler *scheduler) {
    struct contender *first = shares_first(&scheduler->shares, NULL), *latest = scheduler->recent[0];
    if (!first || !latest || !latest->in_line || latest->service_class != first->service_class)
        return first;
    if (scheduler->now < scheduler->keeps_place_until)
        return latest;
    /* A busy contender is back in line at once, ahead of any of its tenant's that arrive during its turn. */
    return first == latest && TAILQ_NEXT(first, line_link) ? TAILQ_NEXT(first, line_link) : first;
}

struct contender *scheduler_next(struct scheduler *scheduler) {
    struct contender *next = scheduler->turn_count < SCHEDULER_MAX_TURNS ? first_in_line(scheduler) : NULL;
    /* A yield cannot skip a queued turn's short kernels, so a higher class would wait for those too. */
    if (!next || (scheduler->turn_count && is_guarded_against(scheduler, next)))
        return NULL;
    if (scheduler->turn_count == 0)
        scheduler->charged_until = scheduler->now;
    for (int i = 0; i < SCHEDULER_MAX_TURNS; i++) {
        if (keeps_place_from(scheduler, scheduler->recent[i], next)) {
            scheduler->held_for = scheduler->turn_count ? NULL : scheduler->recent[i];
            return NULL;
        }
    }
    return next;
}

void scheduler_board(struct scheduler *scheduler, struct contender *leader, struct contender *member) {
    gathering_begin_step(&scheduler->gatherings, member);
    if (member == leader)
        return;
    shares_leave(member);
    member->next_rider = leader->next_rider;
    leader->next_rider = member;
}

void scheduler_disband(struct contender *leader) {
    if (leader->next_rider)
        leader->away = false; /* the wait for a pass's members is the gathering's */
    for (struct contender *member = leader, *next; member; member = next) {
        next = member->next_rider;
        member->next_rider = NULL;
    }
}

void scheduler_end_step(struct scheduler *scheduler, struct contender *contender, int64_t now) {
    gathering_end_step(&scheduler->gatherings, contender, now);
}

void scheduler_charge_delay(struct scheduler *scheduler, struct contender *contender, int64_t ns) {
    shares_charge(&scheduler->shares, contender, ns, scheduler->now);
    shares_elapse(&scheduler->shares, ns);
}

bool scheduler_turn_has_room(const struct turn *turn) {
    return turn->flights < TURN_MAX_FLIGHTS && turn->copies < TURN_MAX_COPIES &&
           turn->flops < TURN_MAX_FLOPS && turn->bytes < TURN_MAX_BYTES;
}

static void begin_first(struct scheduler *scheduler) {
    struct queued_turn *turn = &scheduler->turns[0];
    turn->began = scheduler->charged_until = scheduler->now;
    turn->used_before = share_of(turn->leader)->used;
}

static void make_latest(struct scheduler *scheduler, struct contender *contender) {
    if (scheduler->recent[0] == contender)
        return;
    scheduler->recent[1] = scheduler->recent[0];
    scheduler->recent[0] = contender;
    scheduler->keeps_place_until = 0;
}

void scheduler_turn_queued(struct scheduler *scheduler, struct contender *leader, const struct turn *turn) {
    double promised = (double)leader->turn_ns / leader->weight;
    scheduler->turns[scheduler->turn_count++] =
        (struct queued_turn){.leader = leader, .is_step = turn->is_step, .promised = promised};
    shares_begin_turn(leader);
    share_of(leader)->promised += promised;
    leader->turns++;
    if (scheduler->turn_count == 1)
        begin_first(scheduler);
    make_latest(scheduler, leader);
    if (!turn->is_step || !turn->unfinished)
        scheduler->keeps_place_until = 0;
    else if (scheduler->keeps_place_until == 0)
        scheduler->keeps_place_until = scheduler->now + STEP_SLICES * scheduler->slice_ns;
}

static struct contender *remove_first(struct scheduler *scheduler) {
    struct queued_turn *turn = &scheduler->turns[0];
    struct contender *leader = turn->leader;
    reduce_promise(turn, turn->promised);
    shares_end_turn(leader);
    leader->turns--;
    leader->last_seen = scheduler->class_seen[leader->service_class] = scheduler->now;
    scheduler->turns[0] = scheduler->turns[1];
    scheduler->turn_count--;
    return leader;
}

void scheduler_turn_ended(struct scheduler *scheduler, int64_t now) {
    scheduler->now = now;
    charge_running(scheduler);
    scheduler->turns[0].leader->turn_ns = scheduler->turns[0].charged_ns;
    struct contender *leader = remove_first(scheduler);
    leader->away = leader->turns == 0 && !leader->in_line;
    if (scheduler->turn_count)
        begin_first(scheduler);
    else if (is_about_to_return(leader, now) && shares_first(&scheduler->shares, NULL))
        scheduler->held_for = leader; /* waking it is part of the wait */
}

/* Among its tenant's contenders, the one that stopped goes last and one that was queued behind it first. */
void scheduler_turn_stopped(struct scheduler *scheduler, int64_t now) {
    struct contender *stopped = scheduler->turns[0].leader;
    scheduler->now = now;
    charge_running(scheduler);
    if (scheduler->turn_count > 1)
        shares_enter(&scheduler->shares, scheduler->turns[1].leader, true, now);
    shares_leave(stopped);
    shares_enter(&scheduler->shares, stopped, false, now);
    while (scheduler->turn_count)
        remove_first(scheduler);
    make_latest(scheduler, stopped);
    scheduler->keeps_place_until = 0;
}

bool scheduler_watches(const struct scheduler *scheduler, const struct contender *contender, int64_t now) {
    if (contender->gathering && now < contender->due)
        return true;
    return is_about_to_return(contender, now) ||
           (now - contender->last_seen < WATCH_NS &&
            shares_has_work_below(&scheduler->shares, contender->service_class));
}

bool scheduler_is_on_guard(const struct scheduler *scheduler) {
    return scheduler->turn_count && is_guarded_against(scheduler, scheduler->turns[0].leader);
}
