#include "kernels/tune/candidates.h"

#include <math.h>

/* Logarithms of slow-downs from a step's best. */
#define HOPELESS_NEARBY 0.15
#define MOST_CHANGE 0.35 /* for each unit of distance: a size and its count of tiles both add to that */
#define USUAL_CHANGE 0.15
#define UNKNOWN_VARIANT 0.02 /* expected of fallbacks that no similar step has tried */
#define UNKNOWN_SETTING 0.08
#define WORTH_REFINING 0.25
#define WORTH_SPLITTING 1.0

enum {
    MOST_NEIGHBOURS = 48,
    DONORS = 6,           /* neighbours whose winners are tried */
    OPINIONS = 2,         /* neighbours that are asked about a setting */
    REFINED_VARIANTS = 2, /* whose knobs are varied */
    GRAFTED_VARIANTS = 4, /* that get the knobs of others */
    MOST_LEADERS = 10,    /* whose sums are divided, */
    SPLITS_TRIED = 3,     /* in this many ways */
    MOST_BARRED = 3,      /* settings of a variant, before it is given up */
    MOST_TRIALS = 250,
};

struct neighbour {
    const struct step *step;
    double distance, best_score;
    int winner;
};

struct proposal {
    struct evidence *evidence;
    const struct step *step;
    struct neighbour neighbours[MOST_NEIGHBOURS];
    int neighbour_count;
    struct index_set settings;
};

static bool is_ranked(const struct evidence *evidence, const struct trial *trial) {
    return trial->is_timed && trial->outcome == OUTCOME_PASSED && setting_is_usable(evidence, trial->setting);
}

int step_ranking(const struct evidence *evidence, const struct step *step, struct ranked **ranking) {
    int count = 0;
    *ranking = NULL;
    for (int i = 0; i < step->trial_count; i++)
        if (is_ranked(evidence, &step->trials[i]))
            APPEND(*ranking, count) = (struct ranked){step->trials[i].setting, step->trials[i].score};
    sort_ranked(*ranking, count);
    return count;
}

static void find_neighbours(struct proposal *proposal) {
    const struct evidence *evidence = proposal->evidence;
    const struct step *step = proposal->step;
    struct ranked *others = NULL;
    int count = 0;
    for (int i = 0; i < evidence->step_count; i++) {
        const struct step *other = evidence->steps[i];
        if (other != step && other->family == step->family && other->match_count > 1)
            APPEND(others, count) = (struct ranked){i, keys_distance(step->family, step->keys, other->keys)};
    }
    sort_ranked(others, count);
    for (int i = 0; i < count && proposal->neighbour_count < MOST_NEIGHBOURS; i++) {
        struct neighbour neighbour = {evidence->steps[others[i].index], others[i].score, INFINITY,
                                      NO_SETTING};
        for (int j = 0; j < neighbour.step->trial_count; j++) {
            const struct trial *trial = &neighbour.step->trials[j];
            if (trial->score < neighbour.best_score && is_ranked(evidence, trial)) {
                neighbour.best_score = trial->score;
                neighbour.winner = trial->setting;
            }
        }
        if (neighbour.winner != NO_SETTING)
            proposal->neighbours[proposal->neighbour_count++] = neighbour;
    }
    free(others);
}

static bool is_given_up(const struct evidence *evidence, const struct variant *variant) {
    int barred = 0;
    for (int i = 1; i < evidence->setting_count; i++)
        barred += evidence->settings[i].variant == variant && evidence->settings[i].is_barred;
    return barred >= MOST_BARRED;
}

static void propose(struct proposal *proposal, int setting) {
    struct evidence *evidence = proposal->evidence;
    if (setting == NO_SETTING || proposal->step->trial_count >= MOST_TRIALS)
        return;
    setting = step_held_setting(evidence, proposal->step, setting);
    const struct trial *trial = step_trial(proposal->step, setting);
    if (setting != NO_SETTING && !trial->is_timed && trial->outcome <= OUTCOME_PASSED &&
        setting_is_usable(evidence, setting) && !is_given_up(evidence, evidence->settings[setting].variant))
        index_set_add(&proposal->settings, setting);
}

/* How far behind the best it is likely to be, or infinity if it has no chance. */
static double expected_lag(const struct proposal *proposal, int setting) {
    const struct setting *self = &proposal->evidence->settings[setting];
    double lag = INFINITY;
    int opinions = 0;
    for (int i = 0; i < proposal->neighbour_count && opinions < OPINIONS; i++) {
        const struct neighbour *neighbour = &proposal->neighbours[i];
        const struct trial *trial = step_trial(neighbour->step, setting);
        double behind = trial->score - neighbour->best_score, distance = neighbour->distance;
        opinions += trial->is_timed;
        if (trial->is_timed && behind <= HOPELESS_NEARBY + MOST_CHANGE * distance)
            lag = fmin(lag, fmax(behind - USUAL_CHANGE * distance, behind / 10) + distance / 200);
    }
    struct knob_values fallbacks = variant_fallbacks(self->variant);
    if (opinions == 0)
        return memcmp(&fallbacks, &self->knobs, sizeof fallbacks) == 0 ? UNKNOWN_VARIANT : UNKNOWN_SETTING;
    return lag;
}

struct index_set candidates_known(struct evidence *evidence, const struct step *step) {
    struct proposal proposal = {.evidence = evidence, .step = step};
    find_neighbours(&proposal);
    for (int i = 0; i < proposal.neighbour_count && i < DONORS; i++)
        propose(&proposal, proposal.neighbours[i].winner);
    for (size_t i = 0; i < evidence->device.variant_count; i++) {
        const struct variant *variant = evidence->device.variants[i];
        struct knob_values fallbacks = variant_fallbacks(variant);
        if (variant->family == step->family)
            propose(&proposal, evidence_setting(evidence, variant, &fallbacks));
    }
    for (size_t i = 0; i < evidence->table.row_count; i++)
        if (evidence->table.rows[i].variant->family == step->family)
            propose(&proposal, evidence->row_settings[i]);
    struct index_set *settings = &proposal.settings;
    struct ranked *order = zeroed((size_t)settings->count, sizeof *order);
    for (int i = 0; i < settings->count; i++)
        order[i] = (struct ranked){settings->items[i], expected_lag(&proposal, settings->items[i])};
    sort_ranked(order, settings->count);
    int kept = 0;
    for (; kept < settings->count && isfinite(order[kept].score); kept++)
        settings->items[kept] = order[kept].index;
    settings->count = kept;
    free(order);
    return *settings;
}

/* Place 0 is the fallback, and the advised values follow. */
static void vary_knob(struct proposal *proposal, int origin, int knob, int place) {
    struct setting setting = proposal->evidence->settings[origin];
    const struct knob_advice *advice = knob_advice_of(setting.variant, knob);
    if (place <= advice->count &&
        variant_set_knob(setting.variant, &setting.knobs, advice->name,
                         place ? advice->values[place - 1] : setting.variant->knobs[knob].fallback,
                         &(struct error){0}))
        propose(proposal, evidence_setting(proposal->evidence, setting.variant, &setting.knobs));
}

/* Every knob's first value comes before any knob's second, in case time runs out. */
static void vary_knobs(struct proposal *proposal, int origin) {
    int knobs = variant_knob_count(proposal->evidence->settings[origin].variant);
    for (int place = 0; place <= VARIANT_MAX_TRIES; place++)
        for (int knob = 0; knob < knobs; knob++)
            vary_knob(proposal, origin, knob, place);
}

/* Gives the variant of one setting the knobs of another, as far as it has them. */
static void graft(struct proposal *proposal, int stock, int donor) {
    struct setting from = proposal->evidence->settings[donor], to = proposal->evidence->settings[stock];
    for (int knob = 0; from.variant && knob < variant_knob_count(from.variant); knob++)
        variant_set_knob(to.variant, &to.knobs, from.variant->knobs[knob].name, from.knobs.values[knob],
                         &(struct error){0});
    propose(proposal, evidence_setting(proposal->evidence, to.variant, &to.knobs));
}

/* The best setting of each variant that is not further behind than `lag`. */
static int find_leaders(const struct proposal *proposal, double lag, int most, int *leaders) {
    const struct setting *settings = proposal->evidence->settings;
    struct ranked *ranking;
    int ranked = step_ranking(proposal->evidence, proposal->step, &ranking), count = 0;
    for (int i = 0; i < ranked && count < most && ranking[i].score <= ranking[0].score + lag; i++) {
        bool is_new = true;
        for (int j = 0; j < count; j++)
            is_new &= settings[leaders[j]].variant != settings[ranking[i].index].variant;
        if (is_new)
            leaders[count++] = ranking[i].index;
    }
    free(ranking);
    return count;
}

/* A tile that is too large to fill the device may still win once its sum is divided. No single change of the
 * winner leads there. */
static void divide_sums(struct proposal *proposal) {
    int leaders[MOST_LEADERS], count = find_leaders(proposal, WORTH_SPLITTING, MOST_LEADERS, leaders);
    for (int place = 1; place <= SPLITS_TRIED; place++) {
        for (int i = 0; i < count; i++) {
            const struct variant *variant = proposal->evidence->settings[leaders[i]].variant;
            for (int knob = 0; knob < variant_knob_count(variant); knob++)
                if (knob_advice_of(variant, knob)->sets_order)
                    vary_knob(proposal, leaders[i], knob, place);
        }
    }
}

struct index_set candidates_near(struct evidence *evidence, const struct step *step) {
    struct proposal proposal = {.evidence = evidence, .step = step};
    int leaders[GRAFTED_VARIANTS], count = find_leaders(&proposal, WORTH_REFINING, GRAFTED_VARIANTS, leaders);
    find_neighbours(&proposal);
    for (int i = 0; i < count; i++) {
        graft(&proposal, leaders[i], leaders[0]);
        graft(&proposal, leaders[i], step->current);
        if (i >= REFINED_VARIANTS)
            continue;
        /* A group needs one order of summation, so its other batches lend their knobs, however far they are.
         */
        for (int j = 0; j < proposal.neighbour_count; j++)
            if (j < DONORS || (keys_are_bound(step->family, step->keys) &&
                               keys_are_kin(step->family, step->keys, proposal.neighbours[j].step->keys)))
                graft(&proposal, leaders[i], proposal.neighbours[j].winner);
        vary_knobs(&proposal, leaders[i]);
        if (i == 0)
            divide_sums(&proposal);
    }
    return proposal.settings;
}
