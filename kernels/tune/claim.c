#include "kernels/tune/claim.h"

#include <math.h>

#include "kernels/core/arithmetic.h"

#define UNKNOWN_GAIN (-0.003) /* finding out takes time */

enum {
    MOST_SEEDS = 4,
    WIDEST_GAP = 8,   /* as a factor, between a region and a unit that joins it */
    SMOOTH_REACH = 2, /* as a factor, beyond the last unit */
    ROUND_BITS = 3,
};

/* How a unit stands to the starting rows. */
struct footing {
    bool *matches;
    int rows_ahead;      /* of the last that serves it */
    struct region known; /* holds those that serve it */
};

/* The keys on which the unit's region is open say nothing about which rows it was measured against. */
static void open_loose_keys(const struct unit *unit, struct region *region) {
    for (int key = 0; key < unit->family->key_count; key++) {
        struct key_advice advice = key_advice_of(unit->family, key);
        if (advice.reach == REACH_ANY || (unit->is_group && advice.is_batch))
            region_open_key(region, key);
    }
}

static struct footing footing_of(const struct terrain *terrain, const struct unit *unit, const int *places) {
    struct footing footing = {zeroed((size_t)terrain->row_count, sizeof(bool)), 0, unit->region};
    for (int row = 0; row < terrain->row_count; row++)
        footing.matches[row] = regions_meet(&terrain->rows[row], &unit->region);
    for (int i = 0; i < unit->member_count; i++) {
        int row = unit->members[i]->row, place = row < 0 ? terrain->row_count : places[row];
        struct region served = row < 0 ? region_of_all(unit->family) : terrain->rows[place];
        region_join(&footing.known, &served);
        footing.rows_ahead = (int)larger(footing.rows_ahead, place);
    }
    open_loose_keys(unit, &footing.known);
    return footing;
}

struct terrain terrain_of(const struct evidence *evidence, const struct family *family) {
    struct terrain terrain = {.units = units_of(evidence, family)};
    terrain.rows = zeroed(evidence->table.row_count, sizeof *terrain.rows);
    int *places = zeroed(evidence->table.row_count, sizeof *places);
    for (size_t i = 0; i < evidence->table.row_count; i++) {
        places[i] = terrain.row_count;
        if (evidence->table.rows[i].variant->family == family)
            terrain.rows[terrain.row_count++] = region_of_row(&evidence->table.rows[i]);
    }
    terrain.gains = zeroed((size_t)terrain.units.count, sizeof *terrain.gains);
    terrain.footings = zeroed((size_t)terrain.units.count, sizeof *terrain.footings);
    for (int i = 0; i < terrain.units.count; i++)
        terrain.footings[i] = footing_of(&terrain, &terrain.units.items[i], places);
    free(places);
    return terrain;
}

void terrain_free(struct terrain *terrain) {
    for (int i = 0; i < terrain->units.count; i++)
        free(terrain->footings[i].matches);
    free(terrain->footings);
    free(terrain->rows);
    free(terrain->gains);
    units_free(&terrain->units);
}

/* A ladder on the terrain, with the units of the region that was last surveyed. */
struct survey {
    const struct terrain *terrain;
    const struct judgement *judgements;
    int *inside, inside_count;
};

static void find_inside(struct survey *survey, const struct region *region) {
    const struct units *units = &survey->terrain->units;
    survey->inside_count = 0;
    for (int i = 0; i < units->count; i++)
        if (region_has(region, unit_keys(&units->items[i])))
            survey->inside[survey->inside_count++] = i;
}

/* The starting rows may know of cliffs between the cells. */
static bool is_on_known_ground(const struct survey *survey, const struct region *region) {
    const struct terrain *terrain = survey->terrain;
    struct region known = terrain->footings[survey->inside[0]].known;
    int rows_ahead = 0;
    for (int i = 0; i < survey->inside_count; i++) {
        region_join(&known, &terrain->footings[survey->inside[i]].known);
        rows_ahead = (int)larger(rows_ahead, terrain->footings[survey->inside[i]].rows_ahead);
    }
    for (int row = 0; row < rows_ahead; row++) {
        bool is_foreign = regions_meet(&terrain->rows[row], region);
        for (int i = 0; is_foreign && i < survey->inside_count; i++)
            is_foreign = !terrain->footings[survey->inside[i]].matches[row];
        if (is_foreign)
            return false;
    }
    return region_contains(&known, region);
}

static double gain_on(const struct survey *survey, int unit) {
    const struct judgement *judgement = &survey->judgements[unit];
    switch (judgement->ruling) {
    case RULING_ALLOWED:
        return judgement->gain - survey->terrain->gains[unit];
    case RULING_UNKNOWN:
        return UNKNOWN_GAIN;
    case RULING_UNFIT:
        return 0;
    default:
        return -INFINITY;
    }
}

/* Minus infinity unless the region gains more than `least` and may be claimed. */
static double gain_in(struct survey *survey, const struct region *region, double least) {
    double gain = 0;
    find_inside(survey, region);
    for (int i = 0; i < survey->inside_count; i++)
        gain += survey->inside_count > 1 && survey->judgements[survey->inside[i]].is_pinned
                    ? -INFINITY
                    : gain_on(survey, survey->inside[i]);
    return gain > least && is_on_known_ground(survey, region) ? gain : -INFINITY;
}

static bool may_join(const struct region *region, const struct region *other) {
    for (int key = 0; key < region->family->key_count; key++) {
        int64_t gap = key_is_size(region->family, key) ? WIDEST_GAP : 1;
        if (other->choices[key] & ~region->choices[key] ||
            divide_up(other->low[key], gap) > region->high[key] ||
            divide_up(region->low[key], gap) > other->high[key])
            return false;
    }
    return true;
}

/* Takes in the winning units one by one, nearest first, while that gains. */
static struct claim grow_from(struct survey *survey, int seed, struct ranked *wins, int win_count) {
    const struct unit *units = survey->terrain->units.items;
    struct claim claim = {.region = units[seed].region};
    claim.gain = gain_in(survey, &claim.region, 0);
    struct region larger_one = claim.region;
    region_add_twins(&larger_one);
    double gain = gain_in(survey, &larger_one, fmax(claim.gain, 0) - RUNG_COST);
    if (isfinite(gain))
        claim = (struct claim){larger_one, gain};
    for (int i = 0; i < win_count; i++)
        wins[i].score =
            keys_distance(claim.region.family, unit_keys(&units[seed]), unit_keys(&units[wins[i].index]));
    sort_ranked(wins, win_count);
    for (int i = 0; i < win_count && isfinite(claim.gain); i++) {
        const struct unit *unit = &units[wins[i].index];
        if (unit->is_group != units[seed].is_group || region_has(&claim.region, unit_keys(unit)) ||
            !may_join(&claim.region, &unit->region))
            continue;
        larger_one = claim.region;
        region_join(&larger_one, &unit->region);
        gain = gain_in(survey, &larger_one, claim.gain);
        if (isfinite(gain))
            claim = (struct claim){larger_one, gain};
    }
    return claim;
}

struct claim claim_best(const struct terrain *terrain, const struct judgement *judgements) {
    size_t count = (size_t)terrain->units.count;
    struct survey survey = {terrain, judgements, zeroed(count, sizeof(int)), 0};
    struct ranked *seeds = zeroed(count, sizeof *seeds), *wins = zeroed(count, sizeof *wins);
    int win_count = 0, tried_count = 0;
    for (int i = 0; i < terrain->units.count; i++)
        if (gain_on(&survey, i) > 0)
            seeds[win_count++] = (struct ranked){i, -gain_on(&survey, i)};
    sort_ranked(seeds, win_count);
    memcpy(wins, seeds, count * sizeof *wins);
    struct claim tried[MOST_SEEDS], best = {.gain = 0};
    for (int i = 0; i < win_count && tried_count < MOST_SEEDS; i++) {
        bool is_new = true;
        for (int j = 0; j < tried_count; j++)
            is_new &= !region_has(&tried[j].region, unit_keys(&terrain->units.items[seeds[i].index]));
        struct claim claim =
            is_new ? grow_from(&survey, seeds[i].index, wins, win_count) : (struct claim){.gain = 0};
        if (claim.gain > 0)
            tried[tried_count++] = claim;
        if (claim.gain > best.gain)
            best = claim;
    }
    free(survey.inside);
    free(seeds);
    free(wins);
    return best;
}

/* Moves `*edge`, which lies in the region, as near to `goal` as it can go. */
static void push_edge(struct survey *survey, struct region *region, int64_t *edge, int64_t goal,
                      bool stop_at_units) {
    find_inside(survey, region);
    int count = survey->inside_count;
    int64_t good = *edge, bad = goal + (goal > good ? 1 : -1);
    while (goal != good && llabs(bad - good) > 1) {
        *edge = good + (bad - good) / 2;
        if (stop_at_units)
            find_inside(survey, region);
        bool is_free = stop_at_units ? survey->inside_count == count : is_on_known_ground(survey, region);
        *(is_free ? &good : &bad) = *edge;
    }
    *edge = good;
}

/* A round number between two values, near their geometric mean. */
static int64_t between(int64_t low, int64_t high) {
    int64_t mean = (int64_t)sqrt((double)low * (double)high), unit = 1;
    while (mean / unit >> ROUND_BITS)
        unit *= 2;
    return clamp(mean / unit * unit, low, high);
}

/* Next to another unit, a smooth key stops half way and a stepped one where that unit's step ends. */
static void widen_edge(struct survey *survey, struct region *region, int key, bool is_high) {
    struct key_advice advice = key_advice_of(region->family, key);
    const struct batch_rule *rule = region->family->batch_rule;
    int64_t *edge = is_high ? &region->high[key] : &region->low[key], from = *edge;
    int64_t granule = larger(advice.granule, 1), goal;
    bool is_stepped = advice.reach == REACH_STEPPED;
    if (is_high)
        goal = is_stepped ? round_up(from, granule) : from * SMOOTH_REACH;
    else
        goal =
            smaller(from, is_stepped ? from * 2 / 3 / granule * granule + 1 : divide_up(from, SMOOTH_REACH));
    if (rule && rule->key == key)
        goal = larger(goal, rule->most + 1);
    push_edge(survey, region, edge, goal, false);
    goal = *edge;
    *edge = from;
    push_edge(survey, region, edge, goal, true);
    if (*edge != goal && is_high)
        *edge = between(from, *edge);
    else if (*edge != goal)
        *edge = smaller(from, 1 + (is_stepped ? round_up(*edge - 1, granule) : between(*edge - 1, from)));
}

void claim_widen(const struct terrain *terrain, const struct judgement *judgements, struct region *region) {
    struct survey survey = {terrain, judgements, zeroed((size_t)terrain->units.count, sizeof(int)), 0};
    find_inside(&survey, region);
    bool is_group = terrain->units.items[survey.inside[0]].is_group,
         is_pinned = judgements[survey.inside[0]].is_pinned;
    for (int key = 0; !is_pinned && key < region->family->key_count; key++) {
        if (!key_is_size(region->family, key) || (is_group && key_advice_of(region->family, key).is_batch))
            continue;
        widen_edge(&survey, region, key, true);
        widen_edge(&survey, region, key, false);
    }
    free(survey.inside);
}
