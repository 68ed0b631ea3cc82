/* What tuning has found out about one kind of device. It is built from a store's records alone, so that
 * decisions need no device. */
#ifndef KILN_TUNE_EVIDENCE_H
#define KILN_TUNE_EVIDENCE_H

#include <jansson.h>

#include "kernels/table/table.h"
#include "kernels/tune/grow.h"

enum {
    NO_KERNEL = 0, /* the setting of an optional step that is left out */
    NO_SETTING = -1,
    FULL_ROUNDS = 7, /* a match with fewer is only a screening */
};

/* A variant with values for its knobs. Its index in the evidence names it. */
struct setting {
    const struct variant *variant;
    struct knob_values knobs;
    bool is_barred; /* somewhere it gave a wrong result or crashed */
};

enum outcome {
    OUTCOME_UNTRIED,
    OUTCOME_PASSED,
    OUTCOME_UNFIT,
    OUTCOME_UNCHECKED, /* through no fault of its own, such as a lack of memory */
    OUTCOME_WRONG,
    OUTCOME_CRASHED
};

extern const char *const OUTCOME_NAMES[];

/* One setting on one step. */
struct trial {
    int setting;
    enum outcome outcome;
    char *why;
    uint64_t bits; /* a fingerprint of the first row, or 0 */
    bool is_timed;
    int rounds;          /* undisturbed ones, of full matches; 0 while they are too few */
    double ratio, noise; /* the logarithm of its time over the current row's, and that one's standard error */
    double score, doubt; /* the same for ranking it among the others: see estimate.c */
    double seconds;      /* a call: its least sample in its latest match */
};

/* Settings that were timed in turn. Only times of one round are ever compared. */
struct match {
    int count, rounds;
    int *settings;
    double *seconds; /* [setting * rounds + round] */
};

enum step_role {
    ROLE_WITNESS, /* made to compare bits at other sizes, and never timed */
    ROLE_SIBLING, /* made from a given cell, with another batch */
    ROLE_GIVEN
};

/* One problem that a cell lowers to. */
struct step {
    char *cell;
    const struct family *family;
    int ordinal; /* among the cell's steps of that family */
    int64_t keys[FAMILY_MAX_KEYS];
    enum step_role role;
    bool is_optional; /* the op can do without it */
    int parts;        /* the steps of its cell, which share the loss limit */
    double priority;
    uint64_t id;
    /* The id of the step whose first row this one shares, which may be its own. For a witness, that of the
     * step from which it was made. Otherwise 0. */
    uint64_t anchor;

    struct trial *trials;
    int trial_count;
    struct match *matches;
    int match_count;
    int row;     /* of the starting table, that serves it; or -1 */
    int current; /* that row's setting, or NO_SETTING while it is unknown */
};

struct evidence {
    struct device device; /* as the latest run described it: it has no ops, and its variants no functions */
    struct described_variant **described;
    int described_count;
    json_t *start;      /* the starting tables: see start.h */
    struct table table; /* their rows */
    int *row_settings;
    struct setting *settings;
    int setting_count;
    struct step **steps;
    int step_count;
    json_t *step_indices, *setting_indices; /* by their names in records */
    json_t *attempt;                        /* the latest record, if it began something */
    int runs, damaged_lines;
};

void evidence_init(struct evidence *evidence);
void evidence_free(struct evidence *evidence);

/* Makes these the starting tables. Fails as table_parse does. */
bool evidence_set_start(struct evidence *evidence, json_t *start, struct error *error);

/* Adds the setting if it is new. */
int evidence_setting(struct evidence *evidence, const struct variant *variant,
                     const struct knob_values *knobs);
/* "skinny cluster_k=4", with only the knobs that leave their fallbacks. */
struct variant_text setting_text(const struct setting *setting);
/* Whether a new row may name it. */
bool setting_is_usable(const struct evidence *evidence, int setting);

/* Never NULL: an untried setting has an empty trial. */
const struct trial *step_trial(const struct step *step, int setting);
/* Adds the trial if it is new. Call step_update after changing it. */
struct trial *step_edit_trial(struct step *step, int setting);
/* Works out its current row, and how its trials compare with that. */
void step_update(const struct evidence *evidence, struct step *step);

/* The index of the first row that matches the step and is not known to be unfit, or -1. */
int step_first_row(const struct evidence *evidence, const struct step *step);
/* Whether its current row has passed and been timed. */
bool step_has_baseline(const struct step *step);

/* The names of the knobs that its current row holds, or NULL. */
const json_t *step_held_knobs(const struct evidence *evidence, const struct step *step);
/* The setting with those knobs as the current row has them; NO_SETTING if its variant cannot have them so. */
int step_held_setting(struct evidence *evidence, const struct step *step, int setting);
bool step_allows(const struct evidence *evidence, const struct step *step, int setting);

/* The variant's advice on that knob, or NULL. A described variant has advice on all. */
const struct knob_advice *knob_advice_of(const struct variant *variant, int knob);

#endif
