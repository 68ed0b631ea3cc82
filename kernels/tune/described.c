#include "kernels/tune/described.h"

#include <strings.h>

struct described_variant {
    struct variant variant;
    struct knob_advice advice[VARIANT_MAX_KNOBS + 1];
    json_t *description; /* which holds the names */
};

const struct family *family_named(const char *name) {
    const struct family *const *family = FAMILIES;
    while (*family && strcasecmp((*family)->name, name) != 0)
        family++;
    return *family;
}

static json_t *values_to_try(const struct knob *knob, const struct knob_advice *advice) {
    json_t *values = json_array();
    for (int i = 0; advice && i < advice->count; i++)
        if (advice->values[i] >= knob->min && advice->values[i] <= knob->max)
            json_array_append_new(values, json_integer(advice->values[i]));
    if (advice)
        return values;
    bool is_short = (int64_t)knob->max - knob->min < VARIANT_MAX_TRIES;
    int64_t value = is_short ? knob->min : knob->fallback > 8 ? knob->fallback / 8 : 1;
    for (; value <= knob->max && json_array_size(values) < VARIANT_MAX_TRIES; value += is_short ? 1 : value)
        if (value >= knob->min)
            json_array_append_new(values, json_integer(value));
    return values;
}

static json_t *describe_variant(const struct variant *variant) {
    json_t *knobs = json_array();
    for (int i = 0; i < variant_knob_count(variant); i++) {
        const struct knob *knob = &variant->knobs[i];
        const struct knob_advice *advice = knob_advice_of(variant, i);
        json_array_append_new(knobs,
                              json_pack("{s:s, s:i, s:i, s:i, s:b, s:o}", "name", knob->name, "fallback",
                                        knob->fallback, "min", knob->min, "max", knob->max, "sets_order",
                                        advice && advice->sets_order, "tries", values_to_try(knob, advice)));
    }
    return json_pack("{s:s, s:s, s:o}", "name", variant->name, "kernel", variant->family->name, "knobs",
                     knobs);
}

json_t *describe_device(const struct device *device) {
    const struct device_info *info = &device->info;
    json_t *chain = json_array(), *variants = json_array();
    for (int i = 0; i < DEVICE_MAX_TABLES && info->tables[i][0]; i++)
        json_array_append_new(chain, json_string(info->tables[i]));
    for (size_t i = 0; i < device->variant_count; i++)
        json_array_append_new(variants, describe_variant(device->variants[i]));
    char name[sizeof info->name], traits[sizeof info->traits];
    text_escape(name, sizeof name, info->name);
    text_escape(traits, sizeof traits, info->traits);
    return must_have(json_pack("{s:s, s:s, s:i, s:s, s:s, s:o, s:o}", "name", name, "arch", info->arch,
                               "units", info->units, "runtime", info->runtime, "traits", traits, "chain",
                               chain, "variants", variants));
}

/* Such a name is safe in a path, in a setting's text and on a terminal. */
static bool is_plain(const char *name, size_t room) {
    size_t length =
        name ? strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-") : 0;
    return length > 0 && length < room && !name[length];
}

static bool read_knob(json_t *object, struct knob *knob, struct knob_advice *advice) {
    json_t *tries;
    int sets_order;
    if (json_unpack(object, "{s:s, s:i, s:i, s:i, s:b, s:o}", "name", &knob->name, "fallback",
                    &knob->fallback, "min", &knob->min, "max", &knob->max, "sets_order", &sets_order, "tries",
                    &tries) != 0)
        return false;
    *advice = (struct knob_advice){.name = knob->name, .sets_order = sets_order};
    for (size_t i = 0; i < json_array_size(tries) && i < VARIANT_MAX_TRIES; i++)
        advice->values[advice->count++] = (int)json_integer_value(json_array_get(tries, i));
    return is_plain(knob->name, CALL_NAME_SIZE);
}

static bool read_variant(json_t *object, struct described_variant *made) {
    const char *family;
    json_t *knobs;
    if (json_unpack(object, "{s:s, s:s, s:o}", "name", &made->variant.name, "kernel", &family, "knobs",
                    &knobs) != 0 ||
        json_array_size(knobs) > VARIANT_MAX_KNOBS)
        return false;
    for (size_t i = 0; i < json_array_size(knobs); i++)
        if (!read_knob(json_array_get(knobs, i), &made->variant.knobs[i], &made->advice[i]))
            return false;
    made->variant.family = family_named(family);
    made->variant.advice = made->advice;
    return made->variant.family && is_plain(made->variant.name, CALL_NAME_SIZE);
}

static bool is_same_kernel(const struct variant *a, const struct variant *b) {
    bool same = strcmp(a->name, b->name) == 0 && a->family == b->family &&
                variant_knob_count(a) == variant_knob_count(b);
    for (int i = 0; same && i < variant_knob_count(a); i++)
        same =
            strcmp(a->knobs[i].name, b->knobs[i].name) == 0 && a->knobs[i].fallback == b->knobs[i].fallback;
    return same;
}

/* NULL for one that this kiln cannot read. */
static const struct variant *take_variant(struct evidence *evidence, json_t *object) {
    struct described_variant read = {.description = object}, *kept = NULL;
    if (!read_variant(object, &read))
        return NULL;
    for (int i = 0; i < evidence->described_count && !kept; i++)
        if (is_same_kernel(&evidence->described[i]->variant, &read.variant))
            kept = evidence->described[i];
    if (!kept) {
        kept = zeroed(1, sizeof *kept);
        APPEND(evidence->described, evidence->described_count) = kept;
    }
    json_incref(object);
    json_decref(kept->description);
    *kept = read;
    kept->variant.advice = kept->advice;
    return &kept->variant;
}

static bool read_info(json_t *description, struct device_info *info, json_t **variants) {
    const char *name, *arch;
    json_t *chain;
    if (json_unpack(description, "{s:s, s:s, s:i, s:o, s:o}", "name", &name, "arch", &arch, "units",
                    &info->units, "chain", &chain, "variants", variants) != 0 ||
        !*name || !is_plain(arch, sizeof info->arch) || json_array_size(chain) > DEVICE_MAX_TABLES)
        return false;
    text_escape(info->name, sizeof info->name, name);
    snprintf(info->arch, sizeof info->arch, "%s", arch);
    for (size_t i = 0; i < json_array_size(chain); i++) {
        const char *table = json_string_value(json_array_get(chain, i));
        if (!is_plain(table, sizeof info->tables[i]))
            return false;
        snprintf(info->tables[i], sizeof info->tables[i], "%s", table);
    }
    return json_array_size(chain) > 0;
}

bool described_take(struct evidence *evidence, json_t *description, struct error *error) {
    struct device device = {0};
    const struct device_info *known = &evidence->device.info;
    json_t *list;
    if (!read_info(description, &device.info, &list))
        return fail(error, KILN_BAD_FILE, "its description of the device is malformed");
    if (known->name[0] &&
        (strcmp(known->name, device.info.name) != 0 || strcmp(known->arch, device.info.arch) != 0))
        return fail(error, KILN_BAD_FILE, "samples of %s (%s) cannot join those of %s (%s)", device.info.name,
                    device.info.arch, known->name, known->arch);
    const struct variant **variants = zeroed(json_array_size(list), sizeof(struct variant *));
    for (size_t i = 0; i < json_array_size(list); i++) {
        variants[device.variant_count] = take_variant(evidence, json_array_get(list, i));
        device.variant_count += variants[device.variant_count] != NULL;
    }
    device.variants = variants;
    free((void *)evidence->device.variants);
    evidence->device = device;
    json_object_clear(evidence->setting_indices);
    return true;
}

void described_free(struct evidence *evidence) {
    for (int i = 0; i < evidence->described_count; i++) {
        json_decref(evidence->described[i]->description);
        free(evidence->described[i]);
    }
    free(evidence->described);
    free((void *)evidence->device.variants);
}
