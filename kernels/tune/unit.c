#include "kernels/tune/unit.h"

bool step_has_failed(const struct step *step) {
    return step_trial(step, step->current)->outcome > OUTCOME_UNFIT;
}

/* No row serves it any more, or it is a sibling that the device has no room for. */
static bool is_moot(const struct step *step) {
    return (step->row < 0 && !step->is_optional) ||
           (step->role == ROLE_SIBLING && step_trial(step, step->current)->outcome == OUTCOME_UNCHECKED);
}

static struct unit *unit_for(struct units *units, const struct step *step) {
    bool is_group = keys_are_bound(step->family, step->keys);
    for (int i = 0; is_group && i < units->count; i++)
        if (units->items[i].is_group && keys_are_kin(step->family, unit_keys(&units->items[i]), step->keys))
            return &units->items[i];
    APPEND(units->items, units->count) = (struct unit){
        .family = step->family, .is_group = is_group, .region = region_of_keys(step->family, step->keys)};
    return &units->items[units->count - 1];
}

static void add_member(struct unit *unit, struct step *step) {
    int key = unit->is_group ? unit->family->batch_rule->rung_key : 0, place = unit->member_count;
    APPEND(unit->members, unit->member_count) = step;
    for (; place > 0 && unit->members[place - 1]->keys[key] > step->keys[key]; place--)
        unit->members[place] = unit->members[place - 1];
    unit->members[place] = step;
    unit->priority += step->priority;
}

static void add_witness(struct units *units, struct step *step) {
    for (int i = 0; i < units->count; i++) {
        struct unit *unit = &units->items[i];
        for (int member = 0; member < unit->member_count; member++)
            if (unit->members[member]->id == step->anchor)
                APPEND(unit->witnesses, unit->witness_count) = step;
    }
}

struct units units_of(const struct evidence *evidence, const struct family *family) {
    struct units units = {0};
    for (int i = 0; i < evidence->step_count; i++) {
        struct step *step = evidence->steps[i];
        if (step->family == family && step->role != ROLE_WITNESS && !is_moot(step))
            add_member(unit_for(&units, step), step);
    }
    for (int i = 0; i < evidence->step_count; i++)
        if (evidence->steps[i]->family == family && evidence->steps[i]->role == ROLE_WITNESS)
            add_witness(&units, evidence->steps[i]);
    return units;
}

void units_free(struct units *units) {
    for (int i = 0; i < units->count; i++) {
        free(units->items[i].members);
        free(units->items[i].witnesses);
    }
    free(units->items);
}
