#include "server/config_section.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "protocol/bounds.h"
#include "server/setting.h"

#define FIELD(name) NULL, #name, offsetof(struct section, name)
#define IN(kind) (1U << SECTION_##kind)
#define ANY_TENANT (IN(DEFAULTS) | IN(USER) | IN(TENANT))

static const char *const KIND_NAMES[SECTION_KINDS] = {"tenants", "user", "tenant", "weights"};

static const struct key {
    unsigned kinds;
    struct setting setting;
} KEYS[] = {
    {IN(WEIGHTS), {FIELD(file), TEXT, "", 0, 0}},
    {IN(WEIGHTS), {FIELD(tenants), TEXT, "", 0, 0}},
    {IN(WEIGHTS) | IN(TENANT), {FIELD(users), USERS, "", 0, 0}},
    {IN(TENANT), {FIELD(groups), GROUPS, "", 0, 0}},
    {ANY_TENANT, {FIELD(weight), NUMBER, "1", 1, 10000}},
    {ANY_TENANT, {FIELD(highest_class), CLASS, "interactive", 0, 0}},
    {ANY_TENANT, {FIELD(queue_depth), NUMBER, "unlimited", 1, 1 << 20}},
    {ANY_TENANT, {FIELD(connections), NUMBER, "unlimited", 1, 16384}},
    {ANY_TENANT, {FIELD(device_memory), SIZE, "unlimited", 4096, LARGEST_SIZE}},
    {ANY_TENANT, {FIELD(shared_memory), SIZE, "unlimited", 4096, LARGEST_SIZE}},
    {ANY_TENANT, {FIELD(shared_buffers), NUMBER, "16384", 1, LIMIT_SHARED_BUFFERS}},
    {ANY_TENANT, {FIELD(sharing_group), NAME, "", 0, 0}},
    {ANY_TENANT, {FIELD(publish_to_group), SWITCH, "no", 0, 1}},
};
enum {
    FILE_KEY,
    TENANTS_KEY,
    KEY_COUNT = sizeof KEYS / sizeof *KEYS
};
_Static_assert(sizeof KEYS / sizeof *KEYS <= SECTION_MOST_KEYS, "each has a place in set_on_line");

static bool has_key(const struct section *section, size_t index) {
    return KEYS[index].kinds >> section->kind & 1;
}

enum section_kind section_kind_named(const char *word) {
    enum section_kind kind = SECTION_DEFAULTS;
    while (kind < SECTION_KINDS && strcasecmp(word, KIND_NAMES[kind]) != 0)
        kind++;
    return kind;
}

void section_init(struct section *section, enum section_kind kind) {
    struct error never;
    *section = (struct section){.kind = kind};
    for (size_t i = 0; i < KEY_COUNT; i++)
        setting_apply(section, &KEYS[i].setting, KEYS[i].setting.fallback, &never);
}

bool section_set_name(struct section *section, const char *name, struct error *error) {
    const char *kind = KIND_NAMES[section->kind];
    const struct setting setting = {
        kind, "the name", offsetof(struct section, name), section->kind == SECTION_TENANT ? NAME : TEXT, "",
        0,    0};
    id_t user;
    if (!*name)
        return fail(error, KILN_BAD_FILE, "[%s] needs a name, as in [%s NAME]", kind, kind);
    if (section->kind != SECTION_USER)
        return setting_apply(section, &setting, name, error);
    if (!setting_find_user(name, &user, error))
        return false;
    snprintf(section->name, sizeof section->name, USER_TENANT_FORMAT, user);
    return true;
}

bool section_set(struct section *section, const char *key, const char *value, size_t *index,
                 struct error *error) {
    char known[ERROR_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (*index = 0; *index < KEY_COUNT; (*index)++) {
        const struct setting *setting = &KEYS[*index].setting;
        if (!has_key(section, *index))
            continue;
        if (strcasecmp(key, setting->key) == 0)
            return setting_apply(section, setting, value, error);
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", setting->key);
    }
    return fail(error, KILN_INVALID_ARGUMENT, "[%s%s] has no setting '%s'; it has %s",
                KIND_NAMES[section->kind], section->kind == SECTION_DEFAULTS ? "" : " NAME", key, known);
}

const struct section *sections_find_tenant(const struct section *sections, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (sections[i].kind != SECTION_WEIGHTS && strcasecmp(sections[i].name, name) == 0)
            return &sections[i];
    return NULL;
}

bool section_admits(const struct section *weights, const char *tenant) {
    config_text name;
    for (const char *list = weights->tenants; setting_next_item(&list, name);)
        if (strcmp(name, "*") == 0 || strcasecmp(name, tenant) == 0)
            return true;
    for (size_t i = 0; i < weights->users.count; i++) {
        snprintf(name, sizeof name, USER_TENANT_FORMAT, weights->users.ids[i]);
        if (strcmp(name, tenant) == 0)
            return true;
    }
    return false;
}

static void inherit(struct section *section, const struct section *defaults) {
    for (size_t i = 0; i < KEY_COUNT; i++) {
        const struct setting *setting = &KEYS[i].setting;
        if (has_key(defaults, i) && !section->set_on_line[i])
            memcpy((char *)section + setting->offset, (const char *)defaults + setting->offset,
                   setting->type < SWITCH ? sizeof(config_text) : sizeof(uint64_t));
    }
}

static bool check_weights(const struct section *weights, const struct section *sections, size_t count,
                          int *line, struct error *error) {
    struct stat file;
    config_text name;
    *line = weights->line;
    if (!*weights->file)
        return fail(error, KILN_BAD_FILE, "[weights %s] needs a file", weights->name);
    if (!*weights->tenants && weights->users.count == 0)
        return fail(error, KILN_BAD_FILE,
                    "nobody may attach [weights %s]: set tenants (* for all of them) or users",
                    weights->name);
    *line = weights->set_on_line[TENANTS_KEY];
    for (const char *list = weights->tenants; setting_next_item(&list, name);)
        if (strcmp(name, "*") != 0 && !sections_find_tenant(sections, count, name))
            return fail(error, KILN_BAD_FILE, "there is no [tenant %s]", name);
    *line = weights->set_on_line[FILE_KEY];
    if (stat(weights->file, &file) != 0)
        return fail(error, KILN_BAD_FILE, "%s: %s", weights->file, strerror(errno));
    return S_ISREG(file.st_mode) || fail(error, KILN_BAD_FILE, "%s is not a regular file", weights->file);
}

bool sections_finish(struct section *sections, size_t count, const struct section *defaults, int *line,
                     struct error *error) {
    for (size_t i = 0; i < count; i++) {
        if (sections[i].kind != SECTION_WEIGHTS)
            inherit(&sections[i], defaults);
        else if (!check_weights(&sections[i], sections, count, line, error))
            return false;
    }
    return true;
}

void section_print(const struct section *section, FILE *out) {
    char name[4 * CONFIG_TEXT_SIZE];
    text_escape(name, sizeof name,
                section->kind == SECTION_USER ? strchr(section->name, ':') + 1 : section->name);
    fprintf(out, "\n[%s%s%s]\n", KIND_NAMES[section->kind], *name ? " " : "", name);
    for (size_t i = 0; i < KEY_COUNT; i++)
        if (has_key(section, i))
            setting_print(section, &KEYS[i].setting, out);
}
