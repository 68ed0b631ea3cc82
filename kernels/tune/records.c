#include "kernels/tune/records.h"

#include <inttypes.h>
#include <time.h>

#include "kernels/tune/described.h"

const char *const ROLE_NAMES[] = {"witness", "sibling", "given", NULL};

struct hex {
    char text[17];
};

static struct hex hex_of(uint64_t value) {
    struct hex hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, value);
    return hex;
}

uint64_t step_identity(const char *cell, const struct family *family, int ordinal) {
    return hash_text(hash_text((uint64_t)ordinal + 1, family->name), cell);
}

struct step *step_with_id(const struct evidence *evidence, uint64_t id) {
    const json_t *index = json_object_get(evidence->step_indices, hex_of(id).text);
    return index ? evidence->steps[json_integer_value(index)] : NULL;
}

void step_register(struct evidence *evidence, struct step *step) {
    json_object_set_new(evidence->step_indices, hex_of(step->id).text, json_integer(evidence->step_count));
    APPEND(evidence->steps, evidence->step_count) = step;
}

json_t *record_run(const struct device *device, json_t *start) {
    return json_pack("{s:s, s:i, s:s, s:I, s:o, s:O}", "is", "run", "format", STORE_FORMAT, "kiln",
                     KILN_VERSION, "time", (json_int_t)time(NULL), "device", describe_device(device),
                     "tables", start);
}

json_t *record_step(const struct step *step) {
    json_t *keys = json_object();
    for (int i = 0; i < step->family->key_count; i++) {
        const struct family_key *key = &step->family->keys[i];
        json_object_set_new(keys, key->name,
                            key->choices ? json_string(key->choices[step->keys[i]])
                                         : json_integer(step->keys[i]));
    }
    return json_pack("{s:s, s:s, s:s, s:s, s:i, s:o, s:s, s:b, s:i, s:f, s:s}", "is", "step", "step",
                     hex_of(step->id).text, "cell", step->cell, "kernel", step->family->name, "ordinal",
                     step->ordinal, "keys", keys, "role", ROLE_NAMES[step->role], "optional",
                     step->is_optional, "parts", step->parts, "priority", step->priority, "anchor",
                     hex_of(step->anchor).text);
}

static json_t *record_about(const char *kind, const struct evidence *evidence, const struct step *step,
                            const int *settings, int count) {
    json_t *names = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(names, json_string(setting_text(&evidence->settings[settings[i]]).text));
    return json_pack("{s:s, s:s, s:o}", "is", kind, "step", hex_of(step->id).text, "settings", names);
}

json_t *record_attempt(const struct evidence *evidence, const struct step *step, const int *settings,
                       int count) {
    return record_about("attempt", evidence, step, settings, count);
}

json_t *record_withdrawal(void) {
    return json_pack("{s:s}", "is", "withdrawal");
}

json_t *record_crash(const char *why) {
    return json_pack("{s:s, s:s}", "is", "crash", "why", why);
}

json_t *record_outcome(const struct evidence *evidence, const struct step *step, int setting,
                       enum outcome outcome, const char *why) {
    json_t *record = record_about("outcome", evidence, step, &setting, 1);
    json_object_set_new(record, "outcome", json_string(OUTCOME_NAMES[outcome]));
    if (why)
        json_object_set_new(record, "why", json_string(why));
    return record;
}

json_t *record_bits(const struct evidence *evidence, const struct step *step, int setting, uint64_t bits) {
    json_t *record = record_about("bits", evidence, step, &setting, 1);
    json_object_set_new(record, "bits", json_string(hex_of(bits ? bits : 1).text));
    return record;
}

json_t *record_match(const struct evidence *evidence, const struct step *step, const struct match *match) {
    json_t *record = record_about("match", evidence, step, match->settings, match->count),
           *lists = json_array();
    for (int i = 0; i < match->count; i++) {
        json_t *samples = json_array();
        for (int round = 0; round < match->rounds; round++)
            json_array_append_new(samples, json_real(match->seconds[i * match->rounds + round]));
        json_array_append_new(lists, samples);
    }
    json_object_set_new(record, "seconds", lists);
    return record;
}
