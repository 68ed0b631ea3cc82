#include "kernels/core/variant.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "kernels/core/name_list.h"

bool variant_fits_all(const struct variant *variant, const void *problem, const int *knobs,
                      struct error *why) {
    (void)variant;
    (void)problem;
    (void)knobs;
    (void)why;
    return true;
}

int variant_knob_count(const struct variant *variant) {
    int count = 0;
    while (count < VARIANT_MAX_KNOBS && variant->knobs[count].name)
        count++;
    return count;
}

int variant_knob_index(const struct variant *variant, const char *name) {
    for (int i = 0; i < variant_knob_count(variant); i++)
        if (strcmp(variant->knobs[i].name, name) == 0)
            return i;
    return -1;
}

struct knob_values variant_fallbacks(const struct variant *variant) {
    struct knob_values knobs = {0};
    for (int i = 0; i < variant_knob_count(variant); i++)
        knobs.values[i] = variant->knobs[i].fallback;
    return knobs;
}

bool variant_set_knob(const struct variant *variant, struct knob_values *knobs, const char *name,
                      int64_t value, struct error *error) {
    struct name_list known = {0};
    for (int i = 0; i < variant_knob_count(variant); i++) {
        const struct knob *knob = &variant->knobs[i];
        if (strcmp(knob->name, name) != 0) {
            name_list_add(&known, knob->name);
            continue;
        }
        if (value < knob->min || value > knob->max)
            return fail(error, KILN_BAD_PARAMETER,
                        "launch parameter %s of %s is %" PRId64 " but must be from %d to %d", name,
                        variant->name, value, knob->min, knob->max);
        knobs->values[i] = (int)value;
        return true;
    }
    return fail(error, KILN_BAD_PARAMETER, "%s has no launch parameter \"%.64s\"; it has %s", variant->name,
                name, name_list_text(&known));
}

struct variant_text variant_text(const struct variant *variant, const struct knob_values *knobs) {
    struct variant_text out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s", variant->name);
    for (int i = 0; i < variant_knob_count(variant) && used < sizeof out.text; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, " %s=%d", variant->knobs[i].name,
                                 knobs->values[i]);
    return out;
}

int variant_find(const struct device *device, const char *name) {
    for (size_t i = 0; i < device->variant_count; i++)
        if (strcasecmp(device->variants[i]->name, name) == 0)
            return (int)i;
    return -1;
}
