/* Whether the evidence lets some settings serve a unit, and what they would gain there. */
#ifndef KILN_TUNE_JUDGE_H
#define KILN_TUNE_JUDGE_H

#include "kernels/tune/unit.h"

/* Gains are logarithms of speed-ups, added over cells. A row must gain this much, and a further rung that. */
#define ROW_COST 0.015
#define RUNG_COST 0.005
/* How far a screening may be off. */
#define SCREENING_ERROR 0.03

enum {
    LADDER_MAX_RUNGS = 8
};

/* Settings for rising values of a family's rung key. The last serves all the rest, and a lone step's ladder
 * has no other. Unused parts are 0. */
struct ladder {
    int64_t tops[LADDER_MAX_RUNGS];
    int settings[LADDER_MAX_RUNGS];
    int count;
};

/* A measurement that a judgement lacks. */
struct want {
    struct step *step;
    int setting;
    bool is_bits; /* or else a full match */
};

struct wants {
    struct want *items;
    int count;
};

struct judge {
    const struct evidence *evidence;
    double loss_limit;   /* 0.02 */
    bool is_hopeful;     /* it takes screenings at their word, and expects the best of what is not known */
    struct wants *wants; /* gets what it had to hope for; may be NULL */
};

enum ruling {
    RULING_ALLOWED,
    RULING_UNKNOWN, /* only from a hopeful judge: allowed, with no idea of the gain */
    RULING_UNFIT,   /* later rows would serve */
    RULING_REFUSED
};

struct judgement {
    enum ruling ruling;
    double gain;    /* less what noise may account for */
    bool is_pinned; /* the rungs are not known to sum alike at other sizes */
};

/* By time alone. */
struct judgement judge_step(const struct judge *judge, struct step *step, int setting);
struct judgement judge_unit(const struct judge *judge, const struct unit *unit, const struct ladder *ladder);

int ladder_rung(const struct ladder *ladder, const struct step *step);

/* The same for settings that sum a group's rows in one order; 0 while that is not known. */
uint64_t order_of(const struct evidence *evidence, const struct unit *group, int setting);

#endif
