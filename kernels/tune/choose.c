/* A decision list, built greedily from its end: the claim that gains most goes before all earlier ones. So
 * general rows come to stand behind the exceptions to them. */
#include "kernels/tune/choose.h"

#include <math.h>

#include "kernels/tune/claim.h"
#include "kernels/tune/ladder.h"

enum {
    MOST_ROWS = 150 /* new ones, of a family */
};

struct offer {
    struct ladder ladder;
    struct judgement *judgements; /* on each unit */
    struct claim claim;
    double worth;  /* when the claim was made, less the cost. It seldom rises later. */
    bool is_fresh; /* nothing has been taken since */
};

struct taken {
    const struct offer *offer;
    struct region region;
    bool is_dropped;
};

struct choice {
    struct terrain terrain;
    struct offer *offers;
    int offer_count;
    struct taken *taken;
    int taken_count;
};

static struct offer make_offer(const struct judge *judge, const struct units *units,
                               const struct ladder *ladder, bool for_groups) {
    struct offer offer = {.ladder = *ladder, .worth = -ladder_cost(ladder)};
    offer.judgements = zeroed((size_t)units->count, sizeof *offer.judgements);
    for (int i = 0; i < units->count; i++) {
        offer.judgements[i].ruling = RULING_REFUSED;
        if (units->items[i].is_group == for_groups)
            offer.judgements[i] = judge_unit(judge, &units->items[i], ladder);
        if (offer.judgements[i].ruling == RULING_ALLOWED)
            offer.worth += fmax(offer.judgements[i].gain, 0);
    }
    return offer;
}

static void add_offers(const struct judge *judge, struct choice *choice, bool for_groups) {
    const struct units *units = &choice->terrain.units;
    struct ladders ladders = {0};
    for (int i = 0; i < units->count; i++)
        if (units->items[i].is_group == for_groups)
            ladders_propose(judge, &units->items[i], &ladders);
    for (int i = 0; i < ladders.count; i++)
        APPEND(choice->offers, choice->offer_count) = make_offer(judge, units, &ladders.items[i], for_groups);
    free(ladders.items);
}

/* Only the leading offer is worked out again, until one keeps its lead. NULL when none is worth a row. */
static struct offer *best_offer(struct choice *choice) {
    for (;;) {
        struct offer *best = NULL;
        for (int i = 0; i < choice->offer_count; i++)
            if (choice->offers[i].worth > (best ? best->worth : 0))
                best = &choice->offers[i];
        if (!best || best->is_fresh)
            return best;
        best->claim = claim_best(&choice->terrain, best->judgements);
        best->worth = best->claim.gain - ladder_cost(&best->ladder);
        best->is_fresh = true;
    }
}

static bool serves(const struct choice *choice, const struct taken *taken, int unit) {
    return !taken->is_dropped && taken->offer->judgements[unit].ruling == RULING_ALLOWED &&
           region_has(&taken->region, unit_keys(&choice->terrain.units.items[unit]));
}

static void take(struct choice *choice, const struct offer *offer) {
    struct taken taken = {.offer = offer, .region = offer->claim.region};
    APPEND(choice->taken, choice->taken_count) = taken;
    for (int i = 0; i < choice->terrain.units.count; i++)
        if (serves(choice, &taken, i))
            choice->terrain.gains[i] = offer->judgements[i].gain;
    for (int i = 0; i < choice->offer_count; i++)
        choice->offers[i].is_fresh = false;
}

/* What the rule adds where it serves, over the rules behind it. */
static double contribution(const struct choice *choice, int index) {
    double gain = 0;
    for (int unit = 0; unit < choice->terrain.units.count; unit++) {
        if (!serves(choice, &choice->taken[index], unit))
            continue;
        int other = choice->taken_count - 1;
        while (other >= 0 && (other == index || !serves(choice, &choice->taken[other], unit)))
            other--;
        if (other < index)
            gain += choice->taken[index].offer->judgements[unit].gain -
                    (other < 0 ? 0 : choice->taken[other].offer->judgements[unit].gain);
    }
    return gain;
}

static void note_wants(const struct judge *judge, const struct units *units, const struct rule *rule) {
    for (int i = 0; judge->wants && i < units->count; i++)
        if (region_has(&rule->region, unit_keys(&units->items[i])))
            judge_unit(judge, &units->items[i], &rule->ladder);
}

static void take_offers(struct choice *choice) {
    const struct offer *offer;
    for (int rows = 0; (offer = best_offer(choice)) && rows + offer->ladder.count <= MOST_ROWS;) {
        take(choice, offer);
        rows += offer->ladder.count;
    }
    for (int i = 0; i < choice->taken_count; i++)
        choice->taken[i].is_dropped = contribution(choice, i) < ladder_cost(&choice->taken[i].offer->ladder);
}

void choose_rules(const struct judge *judge, const struct family *family, struct rules *rules) {
    struct judge quiet = *judge;
    quiet.wants = NULL;
    struct choice choice = {.terrain = terrain_of(judge->evidence, family)};
    add_offers(&quiet, &choice, true);
    add_offers(&quiet, &choice, false);
    take_offers(&choice);
    for (int i = choice.taken_count - 1; i >= 0; i--) {
        const struct taken *taken = &choice.taken[i];
        if (taken->is_dropped)
            continue;
        struct rule rule = {taken->region, taken->offer->ladder};
        if (!judge->is_hopeful)
            claim_widen(&choice.terrain, taken->offer->judgements, &rule.region);
        note_wants(judge, &choice.terrain.units, &rule);
        APPEND(rules->items, rules->count) = rule;
    }
    for (int i = 0; i < choice.offer_count; i++)
        free(choice.offers[i].judgements);
    free(choice.offers);
    free(choice.taken);
    terrain_free(&choice.terrain);
}

int rules_setting(const struct rules *rules, const struct step *step) {
    for (int i = 0; i < rules->count; i++) {
        const struct rule *rule = &rules->items[i];
        if (rule->region.family != step->family || !region_has(&rule->region, step->keys))
            continue;
        int setting = rule->ladder.settings[ladder_rung(&rule->ladder, step)];
        if (step_trial(step, setting)->outcome != OUTCOME_UNFIT)
            return setting;
    }
    return step->current;
}
