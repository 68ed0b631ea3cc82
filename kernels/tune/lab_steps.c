/* From cells to the steps that are tuned. */
#include "kernels/tune/lab.h"
#include "kernels/tune/resize.h"

/* Frees its cell. */
static const struct step *add_step(struct lab *lab, struct step *step, enum step_role role, uint64_t anchor) {
    step->id = step_identity(step->cell, step->family, step->ordinal);
    step->role = role;
    step->anchor = anchor;
    const struct step *known = step_with_id(lab->evidence, step->id);
    if (!known || known->role < role || (anchor && !known->anchor) || known->priority < step->priority)
        lab_record(lab, record_step(step));
    free(step->cell);
    return step_with_id(lab->evidence, step->id);
}

static void add_cell(struct lab *lab, const char *text, double priority) {
    struct cell cell;
    struct step steps[CALL_MOST_STEPS];
    int count = cell_parse(text, &cell, &(struct error){0})
                    ? steps_of_call(&cell.call, lab->tester->table, steps)
                    : 0;
    for (int i = 0; i < count; i++) {
        if (!tuning_has_family(lab->tuning, steps[i].family))
            continue;
        steps[i].cell = must_have(strdup(text));
        steps[i].priority = priority;
        add_step(lab, &steps[i], ROLE_GIVEN, 0);
    }
}

static void add_witnesses(struct lab *lab, const struct step *anchor) {
    struct step made;
    for (int which = 0; anchor && which < OTHER_SIZES; which++)
        if (step_with_other_sizes(anchor, lab->tester->table, which, &made))
            add_step(lab, &made, ROLE_WITNESS, anchor->id);
}

/* False if the op allows none. */
static bool add_siblings(struct lab *lab, const struct step *step) {
    const struct batch_rule *rule = step->family->batch_rule;
    uint64_t anchor = 0;
    for (const struct batch_size *size = rule->sizes; size->count; size++) {
        struct step made;
        bool is_made = step_with_batch(step, lab->tester->table, *size, &made);
        if (!is_made && size == rule->sizes)
            return false;
        if (size->count == 1)
            anchor = is_made && made.keys[rule->key] <= rule->most
                         ? step_identity(made.cell, made.family, made.ordinal)
                         : 0;
        const struct step *added = is_made ? add_step(lab, &made, ROLE_SIBLING, anchor) : NULL;
        if (size == rule->sizes)
            add_witnesses(lab, added);
    }
    return true;
}

/* The cell with most data for each of its sequences has the longest sums, which tell orders apart best. */
static void complete_group(struct lab *lab, const struct unit *group) {
    struct ranked *sources = NULL;
    int count = 0;
    for (int i = 0; i < group->member_count; i++) {
        const struct step *step = group->members[i];
        struct cell cell;
        if (step->role == ROLE_GIVEN && cell_parse(step->cell, &cell, &(struct error){0}))
            APPEND(sources, count) = (struct ranked){
                i, -(double)cell.size / (double)(step->keys[step->family->batch_rule->count_key] + 1)};
    }
    sort_ranked(sources, count);
    for (int i = 0; i < count && !add_siblings(lab, group->members[sources[i].index]);)
        i++;
    free(sources);
}

static bool has_choice(const struct device *device, const struct family *family) {
    int choices = 0;
    for (size_t i = 0; i < device->variant_count; i++)
        if (device->variants[i]->family == family)
            choices += 1 + variant_knob_count(device->variants[i]);
    return choices > 1;
}

void lab_add_steps(struct lab *lab) {
    const struct tuning *tuning = lab->tuning;
    for (size_t i = 0; i < tuning->cells.count; i++)
        add_cell(lab, tuning->cells.texts[i], tuning->priorities ? tuning->priorities[i] : 0);
    for (const struct family *const *family = FAMILIES; *family; family++) {
        if (!tuning_has_family(tuning, *family) || !has_choice(&lab->evidence->device, *family))
            continue;
        struct units units = units_of(lab->evidence, *family);
        for (int i = 0; i < units.count; i++)
            if (units.items[i].is_group)
                complete_group(lab, &units.items[i]);
        units_free(&units);
    }
}
