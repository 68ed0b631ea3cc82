#include "kernels/tune/judge.h"

#include <math.h>

#define SIBLING_WEIGHT 0.3 /* nobody asked for them */
#define SCREENING_DISCOUNT 0.005

enum {
    MOST_ROUNDS = 3 * FULL_ROUNDS,
    ERRORS_OFF_A_GAIN = 2
};

static const struct judgement REFUSED = {.ruling = RULING_REFUSED};

/* Whether the judge goes on without this measurement. */
static bool hope_for(const struct judge *judge, struct step *step, int setting, bool is_bits) {
    if (judge->is_hopeful && judge->wants)
        APPEND(judge->wants->items, judge->wants->count) = (struct want){step, setting, is_bits};
    return judge->is_hopeful;
}

static struct judgement judge_time(const struct judge *judge, struct step *step, const struct trial *trial) {
    double limit = log1p(judge->loss_limit) / step->parts;
    double weight = step->role == ROLE_GIVEN ? 1 : SIBLING_WEIGHT;
    if (!trial->rounds)
        return trial->ratio <= limit + SCREENING_ERROR && hope_for(judge, step, trial->setting, false)
                   ? (struct judgement){.gain = -weight * (trial->score + SCREENING_DISCOUNT)}
                   : REFUSED;
    bool is_within =
        trial->ratio + trial->noise <= limit || (trial->ratio <= limit && trial->rounds < MOST_ROUNDS &&
                                                 hope_for(judge, step, trial->setting, false));
    return is_within ? (struct judgement){.gain = -weight * (trial->score + ERRORS_OFF_A_GAIN * trial->doubt)}
                     : REFUSED;
}

struct judgement judge_step(const struct judge *judge, struct step *step, int setting) {
    const struct trial *trial = step_trial(step, setting);
    if (trial->outcome == OUTCOME_UNFIT)
        return (struct judgement){.ruling = RULING_UNFIT};
    if (trial->outcome > OUTCOME_UNFIT || step_has_failed(step))
        return REFUSED;
    if (setting == step->current)
        return (struct judgement){.ruling = RULING_ALLOWED};
    if (!step_allows(judge->evidence, step, setting))
        return REFUSED;
    if (trial->is_timed && trial->outcome == OUTCOME_PASSED)
        return judge_time(judge, step, trial);
    return hope_for(judge, step, setting, false) ? (struct judgement){.ruling = RULING_UNKNOWN} : REFUSED;
}

int ladder_rung(const struct ladder *ladder, const struct step *step) {
    int rung = 0;
    while (rung < ladder->count - 1 && step->keys[step->family->batch_rule->rung_key] > ladder->tops[rung])
        rung++;
    return rung;
}

static uint64_t declared_order(const struct setting *setting) {
    uint64_t order = 0;
    for (int i = 0; i < variant_knob_count(setting->variant); i++) {
        const struct knob_advice *advice = knob_advice_of(setting->variant, i);
        int value = setting->knobs.values[i];
        if (advice && advice->sets_order && value != setting->variant->knobs[i].fallback)
            order += hash_text((uint64_t)value + 1, advice->name);
    }
    return order;
}

uint64_t order_of(const struct evidence *evidence, const struct unit *group, int setting) {
    uint64_t order = declared_order(&evidence->settings[setting]);
    bool has_anchor = false;
    for (int i = 0; i < group->member_count; i++) {
        const struct step *step = group->members[i];
        if (step->anchor != step->id)
            continue;
        if (!step_trial(step, setting)->bits)
            return 0;
        order = hash_text(order ^ step_trial(step, setting)->bits, "anchor");
        has_anchor = true;
    }
    return has_anchor ? order | 1 : 0;
}

/* `*bits` is what the first setting to be asked gave. */
static bool has_bits(const struct judge *judge, struct step *step, int setting, uint64_t *bits) {
    const struct trial *trial = step_trial(step, setting);
    if (trial->outcome > OUTCOME_PASSED)
        return false;
    if (!trial->bits)
        return hope_for(judge, step, setting, true);
    *bits = *bits ? *bits : trial->bits;
    return *bits == trial->bits;
}

/* Every rung gives the anchor the same bits, and gives them to the batches that it serves too. */
static bool keeps_bits_of(const struct judge *judge, const struct unit *group, const struct ladder *ladder,
                          struct step *anchor) {
    uint64_t bits = 0;
    for (int rung = 0; rung < ladder->count; rung++)
        if (!has_bits(judge, anchor, ladder->settings[rung], &bits))
            return false;
    for (int i = 0; i < group->member_count; i++) {
        struct step *step = group->members[i];
        if (step != anchor && step->anchor == anchor->id &&
            !has_bits(judge, step, ladder->settings[ladder_rung(ladder, step)], &bits))
            return false;
    }
    return true;
}

static bool keeps_bits(const struct judge *judge, const struct unit *group, const struct ladder *ladder) {
    const struct setting *settings = judge->evidence->settings;
    for (int rung = 1; rung < ladder->count; rung++)
        if (declared_order(&settings[ladder->settings[rung]]) !=
            declared_order(&settings[ladder->settings[0]]))
            return false;
    bool has_anchor = false;
    for (int i = 0; i < group->member_count; i++) {
        struct step *step = group->members[i];
        if (step->anchor == step->id && !keeps_bits_of(judge, group, ladder, step))
            return false;
        has_anchor |= step->anchor == step->id;
    }
    return has_anchor;
}

/* The last rung serves the largest batches, so it must have been timed on one. */
static bool is_top_timed(const struct unit *group, const struct ladder *ladder) {
    const struct batch_rule *rule = group->family->batch_rule;
    for (int i = 0; i < group->member_count; i++)
        if (ladder_rung(ladder, group->members[i]) == ladder->count - 1 &&
            group->members[i]->keys[rule->key] >= rule->most + rule->mixes)
            return true;
    return false;
}

/* Rungs that sum alike at the measured sizes might not at others. And where one fits but the last does not,
 * the larger batches would go to some other row. */
static void hear_witnesses(const struct judge *judge, const struct unit *group, const struct ladder *ladder,
                           struct judgement *judgement) {
    bool is_confirmed = false, is_doubted = false;
    for (int i = 0; i < group->witness_count; i++) {
        struct step *witness = group->witnesses[i];
        bool last_fits = step_trial(witness, ladder->settings[ladder->count - 1])->outcome != OUTCOME_UNFIT;
        uint64_t bits = 0;
        int agreeing = 0;
        for (int rung = 0; rung < ladder->count; rung++) {
            const struct trial *trial = step_trial(witness, ladder->settings[rung]);
            if (trial->outcome == OUTCOME_UNFIT)
                continue;
            if (!last_fits && trial->bits)
                judgement->ruling = RULING_REFUSED;
            bool agrees = has_bits(judge, witness, ladder->settings[rung], &bits);
            agreeing += agrees;
            is_doubted |= !agrees;
        }
        is_confirmed |= agreeing == ladder->count;
    }
    judgement->is_pinned = is_doubted || !is_confirmed;
}

struct judgement judge_unit(const struct judge *judge, const struct unit *unit, const struct ladder *ladder) {
    if (!unit->is_group)
        return judge_step(judge, unit->members[0], ladder->settings[0]);
    struct judgement whole = {.ruling = RULING_ALLOWED};
    for (int i = 0; i < unit->member_count; i++) {
        struct step *step = unit->members[i];
        struct judgement part = judge_step(judge, step, ladder->settings[ladder_rung(ladder, step)]);
        if (part.ruling >= RULING_UNFIT)
            return REFUSED;
        whole.ruling = part.ruling > whole.ruling ? part.ruling : whole.ruling;
        whole.gain += part.gain;
    }
    if (!is_top_timed(unit, ladder) || !keeps_bits(judge, unit, ladder))
        return REFUSED;
    if (ladder->count > 1)
        hear_witnesses(judge, unit, ladder, &whole);
    return whole;
}
