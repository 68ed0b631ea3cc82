#include "kernels/tune/emit.h"

#include "kernels/tune/described.h"
#include "kernels/tune/start.h"

static json_t *range_of(int64_t low, int64_t high) {
    return json_pack("[I, o]", (json_int_t)low, high == INT64_MAX ? json_null() : json_integer(high));
}

static json_t *conditions_of(const struct region *region) {
    const struct family *family = region->family;
    struct region all = region_of_all(family);
    json_t *when = json_object();
    for (int key = 0; key < family->key_count; key++) {
        const char *const *choices = family->keys[key].choices;
        if (key_advice_of(family, key).reach == REACH_IMPLIED ||
            (region->low[key] == 0 && region->high[key] == all.high[key] &&
             region->choices[key] == all.choices[key]))
            continue;
        json_t *value = choices ? json_array() : range_of(region->low[key], region->high[key]);
        for (int i = 0; choices && choices[i]; i++)
            if (region->choices[key] >> i & 1)
                json_array_append_new(value, json_string(choices[i]));
        json_object_set_new(when, family->keys[key].name, value);
    }
    return when;
}

static bool is_held(const struct evidence *evidence, const struct rule *rule, int rung, const char *knob) {
    for (int i = 0; i < evidence->step_count; i++) {
        const struct step *step = evidence->steps[i];
        if (step->family != rule->region.family || step->role == ROLE_WITNESS ||
            !region_has(&rule->region, step->keys) || ladder_rung(&rule->ladder, step) != rung)
            continue;
        const json_t *names = step_held_knobs(evidence, step);
        for (size_t j = 0; j < json_array_size(names); j++)
            if (strcmp(json_string_value(json_array_get(names, j)), knob) == 0)
                return true;
    }
    return false;
}

static void set_unless_empty(json_t *row, const char *name, json_t *value) {
    if (json_object_size(value) || json_array_size(value))
        json_object_set(row, name, value);
    json_decref(value);
}

static void mark_measured(json_t *row, const struct evidence *evidence) {
    json_object_set_new(row, "source", json_string("measured"));
    json_object_set_new(row, "measured_on", json_string(evidence->device.info.name));
}

static json_t *row_of(const struct evidence *evidence, const struct rule *rule, int rung) {
    const struct setting *setting = &evidence->settings[rule->ladder.settings[rung]];
    const struct variant *variant = setting->variant;
    struct region region = rule->region;
    if (rung < rule->ladder.count - 1) {
        region.low[region.family->batch_rule->rung_key] = 1;
        region.high[region.family->batch_rule->rung_key] = rule->ladder.tops[rung];
    }
    json_t *row = json_pack("{s:s}", "kernel", region.family->name), *launch = json_object(),
           *hold = json_array();
    for (int i = 0; i < variant_knob_count(variant); i++) {
        if (setting->knobs.values[i] != variant->knobs[i].fallback)
            json_object_set_new(launch, variant->knobs[i].name, json_integer(setting->knobs.values[i]));
        if (is_held(evidence, rule, rung, variant->knobs[i].name))
            json_array_append_new(hold, json_string(variant->knobs[i].name));
    }
    set_unless_empty(row, "when", conditions_of(&region));
    json_object_set_new(row, "variant", json_string(variant->name));
    set_unless_empty(row, "launch", launch);
    set_unless_empty(row, "hold", hold);
    mark_measured(row, evidence);
    return row;
}

/* A table in the making. The last two list some of its rows again. */
struct draft {
    const struct evidence *evidence;
    const struct tuning *tuning;
    json_t *rows;
    json_t *made, *serving; /* new rows, and old ones that still serve a step */
};

static const struct family *family_of(const json_t *row) {
    return family_named(json_string_value(json_object_get(row, "kernel")));
}

static bool is_among(const json_t *rows, const json_t *row) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_array_get(rows, i) == row)
            return true;
    return false;
}

static bool is_tuned(const struct draft *draft, const struct family *family) {
    for (int i = 0; i < draft->evidence->step_count; i++)
        if (draft->evidence->steps[i]->family == family)
            return tuning_has_family(draft->tuning, family);
    return false;
}

static void mark_serving(struct draft *draft, const struct rules *rules, json_t *start) {
    const struct evidence *evidence = draft->evidence;
    for (int i = 0; i < evidence->step_count; i++) {
        const struct step *step = evidence->steps[i];
        if (step->row < 0 || step->role == ROLE_WITNESS || !tuning_has_family(draft->tuning, step->family) ||
            rules_setting(rules, step) != step->current)
            continue;
        json_t *row = start_row(start, &evidence->table.rows[step->row]);
        json_array_append(draft->serving, row);
        if (step_has_baseline(step))
            mark_measured(row, evidence);
    }
}

static const json_t *rows_in(const json_t *start, const char *name) {
    return json_object_get(json_object_get(start, name), "rows");
}

/* Those of the families that were tuned, or else of the others. */
static void add_old_rows(struct draft *draft, const json_t *rows, bool tuned, bool others) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (is_tuned(draft, family_of(json_array_get(rows, i))) ? tuned : others)
            json_array_append(draft->rows, json_array_get(rows, i));
}

static void add_new_rows(struct draft *draft, const struct rules *rules) {
    for (int i = rules->count - 1; i >= 0; i--) {
        const struct rule *rule = &rules->items[i];
        size_t place = 0;
        while (place < json_array_size(draft->rows) &&
               family_of(json_array_get(draft->rows, place)) != rule->region.family)
            place++;
        for (int rung = rule->ladder.count - 1; rung >= 0; rung--) {
            json_t *row = row_of(draft->evidence, rule, rung);
            json_array_append(draft->made, row);
            json_array_insert_new(draft->rows, place, row);
        }
    }
}

static char *text_of(const struct draft *draft, const json_t *note) {
    char *text = NULL;
    size_t size;
    FILE *stream = must_have(open_memstream(&text, &size));
    fprintf(stream, "{\n  \"format\": %d,\n  \"arch\": \"%s\",\n", TABLE_FORMAT,
            draft->evidence->device.info.arch);
    if (note) {
        fputs("  \"note\": ", stream);
        json_dumpf(note, stream, JSON_ENCODE_ANY);
        fputs(",\n", stream);
    }
    fputs("  \"rows\": [", stream);
    for (size_t i = 0; i < json_array_size(draft->rows); i++) {
        const json_t *row = json_array_get(draft->rows, i);
        bool starts_block =
            i > 1 && family_of(row) != family_of(json_array_get(draft->rows, i - 1)) &&
            family_of(json_array_get(draft->rows, i - 1)) == family_of(json_array_get(draft->rows, i - 2));
        fputs(i == 0 ? "\n    " : starts_block ? ",\n\n    " : ",\n    ", stream);
        json_dumpf(row, stream, 0);
    }
    fputs("\n  ]\n}\n", stream);
    return must_have(fclose(stream) == 0 ? text : NULL);
}

static bool may_bind(const struct region *region) {
    const struct batch_rule *rule = region->family->batch_rule;
    return rule && (rule->mixes || region->low[rule->key] <= rule->most);
}

/* A row behind another still serves what that one does not fit. So it goes only if both have one setting, or
 * if it is an earlier measurement of the same ground, which no batch rule needs. */
static bool is_dead(const struct draft *draft, const struct table *table, const struct table_row *row) {
    const json_t *object = json_array_get(draft->rows, row->origin.number - 1);
    struct region region = region_of_row(row);
    bool is_replaceable = row->origin.measured_on && !row->is_default && !may_bind(&region) &&
                          !is_among(draft->made, object) && !is_among(draft->serving, object);
    for (const struct table_row *earlier = table->rows; earlier < row; earlier++) {
        struct region outer = region_of_row(earlier);
        if (outer.family != region.family || !region_contains(&outer, &region) ||
            (row->claim.is_stated && !earlier->claim.is_stated))
            continue;
        if ((earlier->variant == row->variant &&
             memcmp(&earlier->knobs, &row->knobs, sizeof row->knobs) == 0) ||
            (is_replaceable &&
             is_among(draft->made, json_array_get(draft->rows, earlier->origin.number - 1))))
            return true;
    }
    return false;
}

static bool load(const struct draft *draft, const char *text, struct table *table, struct error *error) {
    return strlen(text) <= TABLE_MAX_FILE_SIZE
               ? table_parse(table, "the new table", text, strlen(text), &draft->evidence->device, NULL,
                             error)
               : fail(error, KILN_BAD_FILE, "the new table is larger than the limit of %d bytes",
                      TABLE_MAX_FILE_SIZE);
}

static bool finish(struct draft *draft, const json_t *note, char **text, struct error *error) {
    struct table table = {0};
    *text = text_of(draft, note);
    bool ok = load(draft, *text, &table, error);
    for (size_t i = ok ? table.row_count : 0; i-- > 0;)
        if (is_tuned(draft, table.rows[i].variant->family) && is_dead(draft, &table, &table.rows[i]))
            json_array_remove(draft->rows, table.rows[i].origin.number - 1);
    table_free(&table);
    free(*text);
    *text = text_of(draft, note);
    ok = ok && load(draft, *text, &table, error);
    table_free(&table);
    return ok;
}

bool emit_table(const struct evidence *evidence, const struct tuning *tuning, const struct rules *rules,
                const json_t *site, char **text, struct error *error) {
    struct draft draft = {evidence, tuning, json_array(), json_array(), json_array()};
    json_t *start = must_have(json_deep_copy(evidence->start));
    const char *first = evidence->device.info.tables[0];
    mark_serving(&draft, rules, start);
    add_old_rows(&draft, rows_in(start, SITE_TABLE), true, !site);
    add_old_rows(&draft, site ? rows_in(site, SITE_TABLE) : rows_in(start, first), !site, true);
    add_new_rows(&draft, rules);
    const json_t *replaced = site ? json_object_get(site, SITE_TABLE) : json_object_get(start, first);
    bool ok = finish(&draft, json_object_get(replaced, "note"), text, error);
    json_decref(start);
    json_decref(draft.rows);
    json_decref(draft.made);
    json_decref(draft.serving);
    return ok;
}
