#include "server/config_change.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "server/setting.h"

void postponed_add(struct postponed *postponed, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (postponed->count < MOST_POSTPONED)
        vsnprintf(postponed->names[postponed->count], sizeof *postponed->names, format, arguments);
    va_end(arguments);
    postponed->count++;
}

static bool is_live(const struct setting *setting) {
    return strcmp(setting->section, "limits") == 0 || strcmp(setting->section, "dispatch") == 0 ||
           (strcmp(setting->section, "daemon") == 0 && setting->type == NUMBER);
}

static void postpone_setting(struct config *next, const struct config *current, const struct setting *setting,
                             struct postponed *postponed) {
    char *wanted = (char *)next + setting->offset;
    const char *held = (const char *)current + setting->offset;
    bool is_text = setting->type < SWITCH, is_list = setting->type == USERS || setting->type == GROUPS;
    size_t size = is_list ? sizeof(struct id_list) : is_text ? sizeof(config_text) : sizeof(uint64_t);
    if ((is_text ? strcmp(wanted, held) : memcmp(wanted, held, size)) != 0)
        postponed_add(postponed, "[%s] %s", setting->section, setting->key);
    memcpy(wanted, held, size);
}

static const struct section *find_weights(const struct config *config, const char *name) {
    for (size_t i = 0; i < config->section_count; i++)
        if (config->sections[i].kind == SECTION_WEIGHTS && strcmp(config->sections[i].name, name) == 0)
            return &config->sections[i];
    return NULL;
}

static bool same_weights(const struct section *one, const struct section *other) {
    return other && strcmp(one->file, other->file) == 0 && strcmp(one->tenants, other->tenants) == 0 &&
           strcmp(one->users.text, other->users.text) == 0;
}

static bool postpone_weights(struct config *next, const struct config *current, struct postponed *postponed,
                             struct error *error) {
    struct section *sections = calloc(next->section_count + current->section_count + 1, sizeof *sections);
    size_t count = 0;
    if (!sections)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the settings");
    for (size_t i = 0; i < next->section_count; i++) {
        const struct section *section = &next->sections[i];
        if (section->kind != SECTION_WEIGHTS)
            sections[count++] = *section;
        else if (!find_weights(current, section->name))
            postponed_add(postponed, "[weights %s]", section->name);
    }
    for (size_t i = 0; i < current->section_count; i++) {
        const struct section *section = &current->sections[i];
        if (section->kind != SECTION_WEIGHTS)
            continue;
        sections[count++] = *section;
        if (!same_weights(section, find_weights(next, section->name)))
            postponed_add(postponed, "[weights %s]", section->name);
    }
    free(next->sections);
    next->sections = sections;
    next->section_count = count;
    return true;
}

bool config_postpone(struct config *next, const struct config *current, struct postponed *postponed,
                     struct error *error) {
    const struct setting *setting;
    for (size_t i = 0; (setting = config_setting(i)); i++)
        if (!is_live(setting))
            postpone_setting(next, current, setting, postponed);
    return postpone_weights(next, current, postponed, error);
}

bool configs_equal(const struct config *one, const struct config *other) {
    _Static_assert(offsetof(struct config, sections) + sizeof(void *) + sizeof(size_t) == sizeof *one,
                   "the sections come last");
    return memcmp(one, other, offsetof(struct config, sections)) == 0 &&
           one->section_count == other->section_count &&
           (one->section_count == 0 ||
            memcmp(one->sections, other->sections, one->section_count * sizeof *one->sections) == 0);
}
