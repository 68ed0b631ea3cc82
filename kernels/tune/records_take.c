/* Turning records into evidence. */
#include "kernels/core/name_list.h"
#include "kernels/tune/described.h"
#include "kernels/tune/records.h"
#include "protocol/json_member.h"

static uint64_t hex_at(const json_t *record, const char *name) {
    return strtoull(member_text(record, name), NULL, 16);
}

static int parse_setting(struct evidence *evidence, const char *text) {
    char words[sizeof(struct variant_text)], *rest;
    snprintf(words, sizeof words, "%s", text);
    const char *name = strtok_r(words, " ", &rest);
    int index = name ? variant_find(&evidence->device, name) : -1;
    if (index < 0)
        return strcmp(text, "none") == 0 ? NO_KERNEL : NO_SETTING;
    const struct variant *variant = evidence->device.variants[index];
    struct knob_values knobs = variant_fallbacks(variant);
    for (const char *knob; (knob = strtok_r(NULL, "=", &rest));) {
        const char *value = strtok_r(NULL, " ", &rest);
        if (!value || !variant_set_knob(variant, &knobs, knob, strtoll(value, NULL, 10), &(struct error){0}))
            return NO_SETTING;
    }
    return evidence_setting(evidence, variant, &knobs);
}

static int setting_at(struct evidence *evidence, const json_t *record, const struct step *step,
                      size_t place) {
    const char *text = json_string_value(json_array_get(json_object_get(record, "settings"), place));
    if (!text)
        return NO_SETTING;
    const json_t *known = json_object_get(evidence->setting_indices, text);
    int setting = known ? (int)json_integer_value(known) : parse_setting(evidence, text);
    if (!known)
        json_object_set_new(evidence->setting_indices, text, json_integer(setting));
    return setting > NO_KERNEL && evidence->settings[setting].variant->family != step->family ? NO_SETTING
                                                                                              : setting;
}

static bool read_keys(const json_t *keys, struct step *step) {
    for (int i = 0; i < step->family->key_count; i++) {
        const struct family_key *key = &step->family->keys[i];
        const json_t *value = json_object_get(keys, key->name);
        step->keys[i] = key->choices             ? name_index(key->choices, member_text(keys, key->name))
                        : json_is_integer(value) ? json_integer_value(value)
                                                 : -1;
        if (step->keys[i] < 0 || step->keys[i] > TENSOR_MAX_REACH)
            return false;
    }
    return true;
}

static struct step *take_step(struct evidence *evidence, json_t *record) {
    struct step read = {.family = family_named(member_text(record, "kernel")),
                        .id = hex_at(record, "step"),
                        .anchor = hex_at(record, "anchor"),
                        .is_optional = json_is_true(json_object_get(record, "optional")),
                        .row = -1,
                        .current = NO_SETTING};
    int role = name_index(ROLE_NAMES, member_text(record, "role"));
    const char *cell;
    if (!read.family || role < 0 || !read_keys(json_object_get(record, "keys"), &read) ||
        json_unpack(record, "{s:s, s:i, s:i, s:F}", "cell", &cell, "ordinal", &read.ordinal, "parts",
                    &read.parts, "priority", &read.priority) != 0 ||
        read.parts < 1 || read.id != step_identity(cell, read.family, read.ordinal))
        return NULL;
    read.role = (enum step_role)role;
    struct step *step = step_with_id(evidence, read.id);
    if (!step) {
        step = memcpy(zeroed(1, sizeof *step), &read, sizeof read);
        step->cell = must_have(strdup(cell));
        step_register(evidence, step);
    }
    if ((read.role == ROLE_WITNESS) == (step->role == ROLE_WITNESS) ? read.anchor != 0
                                                                    : read.role > step->role)
        step->anchor = read.anchor;
    step->role = read.role > step->role ? read.role : step->role;
    step->priority = read.priority > step->priority ? read.priority : step->priority;
    step->is_optional |= read.is_optional;
    return step;
}

/* A setting's own failure is never forgotten. */
static void set_outcome(struct step *step, int setting, enum outcome outcome, const char *why) {
    struct trial *trial = step_edit_trial(step, setting);
    if (trial->outcome >= OUTCOME_WRONG)
        return;
    trial->outcome = outcome;
    free(trial->why);
    trial->why = *why ? must_have(strdup(why)) : NULL;
}

static bool take_outcome(struct evidence *evidence, const json_t *record, struct step *step) {
    int setting = setting_at(evidence, record, step, 0),
        outcome = name_index(OUTCOME_NAMES, member_text(record, "outcome"));
    if (setting == NO_SETTING || outcome <= OUTCOME_UNTRIED)
        return false;
    set_outcome(step, setting, (enum outcome)outcome, member_text(record, "why"));
    evidence->settings[setting].is_barred |= outcome >= OUTCOME_WRONG;
    return true;
}

static bool take_bits(struct evidence *evidence, const json_t *record, struct step *step) {
    int setting = setting_at(evidence, record, step, 0);
    if (setting != NO_SETTING)
        step_edit_trial(step, setting)->bits = hex_at(record, "bits");
    return setting != NO_SETTING;
}

static bool take_match(struct evidence *evidence, const json_t *record, struct step *step) {
    const json_t *lists = json_object_get(record, "seconds");
    size_t count = json_array_size(lists), rounds = json_array_size(json_array_get(lists, 0));
    bool is_whole = rounds > 0;
    for (size_t i = 0; is_whole && i < count; i++) {
        is_whole = setting_at(evidence, record, step, i) != NO_SETTING;
        for (size_t round = 0; is_whole && round < rounds; round++)
            is_whole = json_number_value(json_array_get(json_array_get(lists, i), round)) > 0;
    }
    if (!is_whole)
        return false;
    struct match match = {(int)count, (int)rounds, zeroed(count, sizeof(int)),
                          zeroed(count * rounds, sizeof(double))};
    for (size_t i = 0; i < count; i++) {
        match.settings[i] = setting_at(evidence, record, step, i);
        for (size_t round = 0; round < rounds; round++)
            match.seconds[i * rounds + round] =
                json_number_value(json_array_get(json_array_get(lists, i), round));
    }
    APPEND(step->matches, step->match_count) = match;
    return true;
}

/* Only a crash that was seen, of one setting alone, is held against it everywhere. */
static void end_attempt(struct evidence *evidence, const char *crash, bool was_seen) {
    json_t *attempt = evidence->attempt;
    struct step *step = crash ? step_with_id(evidence, hex_at(attempt, "step")) : NULL;
    size_t count = json_array_size(json_object_get(attempt, "settings"));
    for (size_t i = 0; step && i < count; i++) {
        int setting = setting_at(evidence, attempt, step, i);
        if (setting == NO_SETTING)
            continue;
        set_outcome(step, setting, OUTCOME_CRASHED, crash);
        evidence->settings[setting].is_barred |= was_seen && count == 1;
    }
    json_decref(attempt);
    evidence->attempt = NULL;
}

void records_end(struct evidence *evidence) {
    end_attempt(evidence, "an earlier run ended while trying it", false);
}

/* What stood in their way may be gone. */
static void forget_unchecked(const struct evidence *evidence) {
    for (int i = 0; i < evidence->step_count; i++)
        for (int j = 0; j < evidence->steps[i]->trial_count; j++)
            if (evidence->steps[i]->trials[j].outcome == OUTCOME_UNCHECKED)
                evidence->steps[i]->trials[j].outcome = OUTCOME_UNTRIED;
}

static bool take_run(struct evidence *evidence, json_t *record, struct error *error) {
    json_int_t format = json_integer_value(json_object_get(record, "format"));
    if (format < 1 || format > STORE_FORMAT)
        return fail(error, KILN_BAD_FILE, "it has format %lld, and this kiln reads format %d",
                    (long long)format, STORE_FORMAT);
    records_end(evidence);
    evidence->runs++;
    forget_unchecked(evidence);
    return described_take(evidence, json_object_get(record, "device"), error) &&
           evidence_set_start(evidence, json_object_get(record, "tables"), error);
}

bool record_take(struct evidence *evidence, json_t *record, struct step **changed, struct error *error) {
    const char *kind = member_text(record, "is");
    struct step *step = step_with_id(evidence, hex_at(record, "step"));
    bool is_whole = *kind != '\0';
    *changed = NULL;
    if (strcmp(kind, "run") == 0)
        return take_run(evidence, record, error);
    end_attempt(evidence, strcmp(kind, "crash") == 0 ? member_text(record, "why") : NULL, true);
    if (strcmp(kind, "attempt") == 0) {
        evidence->attempt = json_incref(record);
    } else if (strcmp(kind, "step") == 0) {
        *changed = take_step(evidence, record);
        is_whole = *changed != NULL;
    } else if (strcmp(kind, "outcome") == 0) {
        is_whole = step && take_outcome(evidence, record, step);
        *changed = step;
    } else if (strcmp(kind, "bits") == 0) {
        is_whole = step && take_bits(evidence, record, step);
    } else if (strcmp(kind, "match") == 0) {
        is_whole = step && take_match(evidence, record, step);
        *changed = step;
    }
    evidence->damaged_lines += !is_whole;
    return true;
}
