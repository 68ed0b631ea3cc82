/* Who is owed the device: classes in order, each with a floor, and within a class the tenant that has used
 * the least time for its weight. A tenant's contenders take turns. Nothing here grows with idle tenants. */
#ifndef KILN_SERVER_DISPATCH_SHARES_H
#define KILN_SERVER_DISPATCH_SHARES_H

#include "server/dispatch/contender.h"

struct class_shares {
    LIST_HEAD(, share) active; /* those with claims */
    double clock;              /* the least that an active one has used; it never goes back */
    double owed_ns;            /* towards the floor */
    int promotion;             /* above so many classes, one for each quantum, until that is paid */
};

/* Zero it, and set the first two fields. */
struct shares {
    int64_t quantum_ns; /* a difference in device time that is worth acting on */
    double floor;       /* the fraction of the device that a class with work gets at least */
    struct class_shares classes[CLASS_COUNT];
};

/* One that is already in line keeps its place, unless it is put `first`. */
void shares_enter(struct shares *shares, struct contender *contender, bool first, int64_t now);
void shares_leave(struct contender *contender);

/* A turn of one that is in line goes onto the device, which takes it out of line; and it comes off. */
void shares_begin_turn(struct contender *contender);
void shares_end_turn(struct contender *contender);

/* The one in line that is owed the most, or NULL. It is not `except`. */
struct contender *shares_first(const struct shares *shares, const struct contender *except);

/* After charging all who shared a stretch of device time, call shares_elapse once with its length. */
void shares_charge(struct shares *shares, struct contender *contender, int64_t ns, int64_t now);
void shares_elapse(struct shares *shares, int64_t ns);

/* The lower goes first. */
int shares_rank(const struct shares *shares, const struct contender *contender);

/* Whether it would still have used no more than `used` after its queued turns and a further quantum. */
bool shares_lags(const struct shares *shares, const struct contender *contender, double used);

bool shares_has_work_below(const struct shares *shares, enum service_class service_class);

#endif
