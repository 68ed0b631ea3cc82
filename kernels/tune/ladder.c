#include "kernels/tune/ladder.h"

#include <math.h>

double ladder_cost(const struct ladder *ladder) {
    return ROW_COST + RUNG_COST * (ladder->count - 1);
}

/* Whether the judge allows it. */
static bool offer(const struct judge *judge, const struct unit *unit, const struct ladder *ladder,
                  struct ladders *ladders) {
    struct judgement judgement = judge_unit(judge, unit, ladder);
    bool is_new = judgement.ruling == RULING_ALLOWED && judgement.gain > 0;
    for (int i = 0; is_new && i < ladders->count; i++) {
        const struct ladder *other = &ladders->items[i];
        is_new = memcmp(other->tops, ladder->tops, sizeof other->tops) != 0 ||
                 memcmp(other->settings, ladder->settings, sizeof other->settings) != 0;
    }
    if (is_new)
        APPEND(ladders->items, ladders->count) = *ladder;
    return judgement.ruling == RULING_ALLOWED;
}

/* The best ladder for a group's first members. */
struct partial {
    struct ladder ladder;
    double gain;
};

/* Tries the setting as one more rung, from the member `first` up to each later one. */
static void add_rung(const struct judge *judge, const struct unit *group, int first, int setting,
                     struct partial *best) {
    int key = group->family->batch_rule->rung_key;
    struct partial longer = best[first];
    int rung = longer.ladder.count++;
    longer.ladder.settings[rung] = setting;
    longer.gain -= RUNG_COST;
    for (int end = first + 1; end <= group->member_count; end++) {
        struct step *step = group->members[end - 1];
        struct judgement judgement = judge_step(judge, step, setting);
        if (judgement.ruling != RULING_ALLOWED)
            return;
        bool is_last = end == group->member_count;
        longer.gain += judgement.gain;
        longer.ladder.tops[rung] = is_last ? 0 : step->keys[key];
        if ((is_last || group->members[end]->keys[key] != step->keys[key]) && longer.gain > best[end].gain)
            best[end] = longer;
    }
}

/* Its count is 0 if these settings cannot serve every member. */
static struct ladder best_ladder(const struct judge *judge, const struct unit *group,
                                 const struct index_set *settings) {
    struct partial *best = zeroed((size_t)group->member_count + 1, sizeof *best);
    for (int end = 1; end <= group->member_count; end++)
        best[end].gain = -INFINITY;
    for (int first = 0; first < group->member_count; first++)
        for (int i = 0;
             isfinite(best[first].gain) && best[first].ladder.count < LADDER_MAX_RUNGS && i < settings->count;
             i++)
            add_rung(judge, group, first, settings->items[i], best);
    struct ladder ladder = best[group->member_count].ladder;
    free(best);
    return ladder;
}

/* A setting whose own bits change with the batch can be no rung. */
static bool is_steady(const struct unit *group, int setting) {
    for (int i = 0; i < group->member_count; i++) {
        const struct step *anchor = group->members[i];
        for (int j = 0; anchor->anchor == anchor->id && j < group->member_count; j++) {
            uint64_t bits = step_trial(group->members[j], setting)->bits;
            if (group->members[j]->anchor == anchor->id && bits && bits != step_trial(anchor, setting)->bits)
                return false;
        }
    }
    return true;
}

/* A ladder may be refused for what its rungs do together, and then one with fewer variants may serve. */
static void propose_of_order(const struct judge *judge, const struct unit *group, struct index_set *settings,
                             struct ladders *ladders) {
    for (;;) {
        struct ladder ladder = best_ladder(judge, group, settings);
        if (!ladder.count || offer(judge, group, &ladder, ladders))
            return;
        int last = index_set_find(settings, ladder.settings[ladder.count - 1]);
        settings->items[last] = settings->items[--settings->count];
    }
}

static void propose_for_group(const struct judge *judge, const struct unit *group, struct ladders *ladders) {
    const struct evidence *evidence = judge->evidence;
    uint64_t *orders = zeroed((size_t)evidence->setting_count, sizeof *orders);
    for (int setting = 1; setting < evidence->setting_count; setting++) {
        uint64_t order = order_of(evidence, group, setting);
        orders[setting] =
            order && setting_is_usable(evidence, setting) && is_steady(group, setting) ? order : 0;
    }
    for (int leader = 1; leader < evidence->setting_count; leader++) {
        struct index_set alike = {0};
        uint64_t order = orders[leader];
        for (int setting = leader; order && setting < evidence->setting_count; setting++) {
            if (orders[setting] == order) {
                index_set_add(&alike, setting);
                orders[setting] = 0;
            }
        }
        if (alike.count)
            propose_of_order(judge, group, &alike, ladders);
        free(alike.items);
    }
    free(orders);
}

void ladders_propose(const struct judge *judge, const struct unit *unit, struct ladders *ladders) {
    const struct step *step = unit->members[0];
    if (unit->is_group)
        propose_for_group(judge, unit, ladders);
    for (int i = 0; !unit->is_group && i < step->trial_count; i++)
        if (step->trials[i].is_timed && setting_is_usable(judge->evidence, step->trials[i].setting))
            offer(judge, unit, &(struct ladder){.settings = {step->trials[i].setting}, .count = 1}, ladders);
}
