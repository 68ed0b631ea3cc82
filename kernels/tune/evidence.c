#include "kernels/tune/evidence.h"

#include "kernels/table/select.h"
#include "kernels/tune/described.h"
#include "kernels/tune/estimate.h"
#include "kernels/tune/start.h"

const char *const OUTCOME_NAMES[] = {"untried", "passed", "unfit", "unchecked", "wrong", "crashed", NULL};

void evidence_init(struct evidence *evidence) {
    *evidence = (struct evidence){.step_indices = must_have(json_object()),
                                  .setting_indices = must_have(json_object())};
    APPEND(evidence->settings, evidence->setting_count) = (struct setting){0};
}

static void free_step(struct step *step) {
    for (int i = 0; i < step->trial_count; i++)
        free(step->trials[i].why);
    for (int i = 0; i < step->match_count; i++) {
        free(step->matches[i].settings);
        free(step->matches[i].seconds);
    }
    free(step->trials);
    free(step->matches);
    free(step->cell);
    free(step);
}

void evidence_free(struct evidence *evidence) {
    for (int i = 0; i < evidence->step_count; i++)
        free_step(evidence->steps[i]);
    free(evidence->steps);
    free(evidence->settings);
    free(evidence->row_settings);
    table_free(&evidence->table);
    described_free(evidence);
    json_decref(evidence->start);
    json_decref(evidence->step_indices);
    json_decref(evidence->setting_indices);
    json_decref(evidence->attempt);
}

bool evidence_set_start(struct evidence *evidence, json_t *start, struct error *error) {
    struct table table = {0};
    if (!start_parse(start, &evidence->device, &table, error)) {
        table_free(&table);
        return false;
    }
    json_incref(start);
    json_decref(evidence->start);
    table_free(&evidence->table);
    free(evidence->row_settings);
    evidence->start = start;
    evidence->table = table;
    evidence->row_settings = zeroed(table.row_count, sizeof(int));
    for (size_t i = 0; i < table.row_count; i++)
        evidence->row_settings[i] = evidence_setting(evidence, table.rows[i].variant, &table.rows[i].knobs);
    for (int i = 0; i < evidence->step_count; i++)
        step_update(evidence, evidence->steps[i]);
    return true;
}

int evidence_setting(struct evidence *evidence, const struct variant *variant,
                     const struct knob_values *knobs) {
    for (int i = 1; i < evidence->setting_count; i++)
        if (evidence->settings[i].variant == variant &&
            memcmp(&evidence->settings[i].knobs, knobs, sizeof *knobs) == 0)
            return i;
    struct setting added = {.variant = variant, .knobs = *knobs};
    APPEND(evidence->settings, evidence->setting_count) = added;
    return evidence->setting_count - 1;
}

struct variant_text setting_text(const struct setting *setting) {
    const struct variant *variant = setting->variant;
    struct variant_text out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s", variant ? variant->name : "none");
    for (int i = 0; variant && i < variant_knob_count(variant) && used < sizeof out.text; i++)
        if (setting->knobs.values[i] != variant->knobs[i].fallback)
            used += (size_t)snprintf(out.text + used, sizeof out.text - used, " %s=%d",
                                     variant->knobs[i].name, setting->knobs.values[i]);
    return out;
}

bool setting_is_usable(const struct evidence *evidence, int setting) {
    const struct setting *self = &evidence->settings[setting];
    for (size_t i = 0; !self->is_barred && i < evidence->device.variant_count; i++)
        if (evidence->device.variants[i] == self->variant)
            return true;
    return false;
}

const struct trial *step_trial(const struct step *step, int setting) {
    static const struct trial UNTRIED = {.setting = NO_SETTING};
    for (int i = 0; i < step->trial_count; i++)
        if (step->trials[i].setting == setting)
            return &step->trials[i];
    return &UNTRIED;
}

struct trial *step_edit_trial(struct step *step, int setting) {
    for (int i = 0; i < step->trial_count; i++)
        if (step->trials[i].setting == setting)
            return &step->trials[i];
    APPEND(step->trials, step->trial_count) = (struct trial){.setting = setting};
    return &step->trials[step->trial_count - 1];
}

int step_first_row(const struct evidence *evidence, const struct step *step) {
    for (size_t i = 0; i < evidence->table.row_count; i++) {
        const struct table_row *row = &evidence->table.rows[i];
        if (row->variant->family == step->family && select_matches(row, step->keys) &&
            step_trial(step, evidence->row_settings[i])->outcome != OUTCOME_UNFIT)
            return (int)i;
    }
    return -1;
}

void step_update(const struct evidence *evidence, struct step *step) {
    int row = step_first_row(evidence, step);
    int setting = row >= 0 ? evidence->row_settings[row] : step->is_optional ? NO_KERNEL : NO_SETTING;
    bool is_known = step_trial(step, setting)->outcome != OUTCOME_UNTRIED;
    step->row = row;
    step->current = is_known ? setting : NO_SETTING;
    estimate_trials(evidence, step);
}

bool step_has_baseline(const struct step *step) {
    const struct trial *trial = step_trial(step, step->current);
    return trial->outcome == OUTCOME_PASSED && trial->is_timed;
}

const json_t *step_held_knobs(const struct evidence *evidence, const struct step *step) {
    return step->row < 0
               ? NULL
               : json_object_get(start_row(evidence->start, &evidence->table.rows[step->row]), "hold");
}

static bool hold_knobs(const struct evidence *evidence, const struct step *step, struct setting *setting) {
    const json_t *names = step_held_knobs(evidence, step);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const struct table_row *row = &evidence->table.rows[step->row];
        const char *name = json_string_value(json_array_get(names, i));
        int value = row->knobs.values[variant_knob_index(row->variant, name)];
        if (variant_knob_index(setting->variant, name) < 0 ||
            !variant_set_knob(setting->variant, &setting->knobs, name, value, &(struct error){0}))
            return false;
    }
    return true;
}

int step_held_setting(struct evidence *evidence, const struct step *step, int setting) {
    struct setting held = evidence->settings[setting];
    return hold_knobs(evidence, step, &held) ? evidence_setting(evidence, held.variant, &held.knobs)
                                             : NO_SETTING;
}

bool step_allows(const struct evidence *evidence, const struct step *step, int setting) {
    struct setting held = evidence->settings[setting];
    return hold_knobs(evidence, step, &held) &&
           memcmp(&held.knobs, &evidence->settings[setting].knobs, sizeof held.knobs) == 0;
}

const struct knob_advice *knob_advice_of(const struct variant *variant, int knob) {
    for (const struct knob_advice *advice = variant->advice; advice && advice->name; advice++)
        if (strcmp(advice->name, variant->knobs[knob].name) == 0)
            return advice;
    return NULL;
}
