#include "server/dispatch/shares.h"

#include <stddef.h>

/* In quanta */
enum {
    MOST_CREDIT = 2, /* that a tenant keeps between two of its jobs */
    MOST_DEBT = 16,  /* from riding in passes that others lead */
    MOST_OWED = 4,   /* to a class */
};

static double at_least(double value, double bound) {
    return value > bound ? value : bound;
}

static double at_most(double value, double bound) {
    return value < bound ? value : bound;
}

static double quanta(const struct shares *shares, const struct contender *contender, int count) {
    return (double)(count * shares->quantum_ns) / contender->weight;
}

/* A tenant that only paused to submit its next job keeps a little of what it was owed. An idle one keeps
 * nothing. */
static void catch_up(struct shares *shares, struct contender *contender, int64_t now) {
    struct share *share = share_of(contender);
    double least = shares->classes[contender->service_class].clock;
    if (now - share->last_charged <= shares->quantum_ns + contender->step_ns)
        least = share->clock_then - quanta(shares, contender, MOST_CREDIT);
    share->used = at_least(share->used, least);
}

static void drop_claim(struct share *share) {
    if (--share->claims > 0)
        return;
    share->promised = 0;
    LIST_REMOVE(share, link);
}

void shares_enter(struct shares *shares, struct contender *contender, bool first, int64_t now) {
    struct share *share = share_of(contender);
    if (contender->in_line && !first)
        return;
    if (contender->in_line) {
        TAILQ_REMOVE(&share->line, contender, line_link);
    } else if (share->claims++ == 0) {
        catch_up(shares, contender, now);
        TAILQ_INIT(&share->line);
        LIST_INSERT_HEAD(&shares->classes[contender->service_class].active, share, link);
    }
    contender->in_line = true;
    if (first)
        TAILQ_INSERT_HEAD(&share->line, contender, line_link);
    else
        TAILQ_INSERT_TAIL(&share->line, contender, line_link);
}

void shares_leave(struct contender *contender) {
    if (!contender->in_line)
        return;
    contender->in_line = false;
    TAILQ_REMOVE(&share_of(contender)->line, contender, line_link);
    drop_claim(share_of(contender));
}

void shares_begin_turn(struct contender *contender) {
    share_of(contender)->claims++;
    shares_leave(contender);
}

void shares_end_turn(struct contender *contender) {
    drop_claim(share_of(contender));
}

/* Newer shares come first in the list, so a tie goes to the one that has waited longest. */
static struct contender *first_of_class(const struct class_shares *class, const struct contender *except) {
    struct contender *best = NULL;
    double least = 0;
    for (struct share *share = LIST_FIRST(&class->active); share; share = LIST_NEXT(share, link)) {
        struct contender *first = TAILQ_FIRST(&share->line);
        first = first && first == except ? TAILQ_NEXT(first, line_link) : first;
        if (first && (!best || share->used + share->promised <= least)) {
            best = first;
            least = share->used + share->promised;
        }
    }
    return best;
}

static int rank_of(const struct shares *shares, int class) {
    int promotion = shares->classes[class].promotion;
    return 2 * (class - promotion) - (promotion > 0);
}

struct contender *shares_first(const struct shares *shares, const struct contender *except) {
    struct contender *best = NULL;
    for (int class = 0; class < CLASS_COUNT; class ++) {
        if (best && rank_of(shares, class) >= shares_rank(shares, best))
            continue;
        struct contender *first = first_of_class(&shares->classes[class], except);
        best = first ? first : best;
    }
    return best;
}

void shares_charge(struct shares *shares, struct contender *contender, int64_t ns, int64_t now) {
    struct class_shares *class = &shares->classes[contender->service_class];
    struct share *share = share_of(contender);
    if (share->claims == 0)
        catch_up(shares, contender, now);
    double used = share->used + (double)ns / contender->weight;
    if (share->claims == 0)
        used = at_most(used, at_least(share->used, class->clock + quanta(shares, contender, MOST_DEBT)));
    share->used = used;
    share->last_charged = now;
    share->clock_then = class->clock;
    class->owed_ns -= (double)ns;
}

static void advance_clock(struct class_shares *class) {
    const struct share *share = LIST_FIRST(&class->active);
    double least = share->used;
    while ((share = LIST_NEXT(share, link)))
        least = at_most(least, share->used);
    class->clock = at_least(class->clock, least);
}

void shares_elapse(struct shares *shares, int64_t ns) {
    double quantum = (double)shares->quantum_ns;
    for (struct class_shares *class = shares->classes; class < shares->classes + CLASS_COUNT; class ++) {
        if (!LIST_EMPTY(&class->active)) {
            advance_clock(class);
            class->owed_ns += shares->floor * (double)ns;
        }
        class->owed_ns = at_most(at_least(class->owed_ns, -quantum), MOST_OWED * quantum);
        if (class->owed_ns <= 0)
            class->promotion = 0;
        else if (class->promotion<class - shares->classes &&class->owed_ns>(class->promotion + 1) * quantum)
            class->promotion++;
    }
}

int shares_rank(const struct shares *shares, const struct contender *contender) {
    return rank_of(shares, (int)contender->service_class);
}

bool shares_lags(const struct shares *shares, const struct contender *contender, double used) {
    const struct share *share = share_of(contender);
    return share->used + share->promised + quanta(shares, contender, 1) <= used;
}

bool shares_has_work_below(const struct shares *shares, enum service_class service_class) {
    for (int lower = (int)service_class + 1; lower < CLASS_COUNT; lower++)
        if (!LIST_EMPTY(&shares->classes[lower].active))
            return true;
    return false;
}
