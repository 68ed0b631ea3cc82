/* One key of the configuration: reading its value into a struct, and printing it. */
#ifndef KILN_SERVER_SETTING_H
#define KILN_SERVER_SETTING_H

#include "server/config_section.h"

#define MIB (UINT64_C(1) << 20)
#define LARGEST_SIZE (UINT64_C(1) << 46)

enum setting_type {
    TEXT,
    USERS, /* these two fields are id_lists */
    GROUPS,
    NAME, /* from here on, text is kept in lower case */
    DEVICE,
    ISA,
    ADDRESS,
    SWITCH, /* from here on the field is a uint64_t */
    CLASS,
    NUMBER,
    SIZE,
};

struct setting {
    const char *section, *key;
    size_t offset;
    enum setting_type type;
    const char *fallback; /* "auto" or "unlimited" here also allows it as a value */
    uint64_t min, max;
};

bool setting_apply(void *base, const struct setting *setting, const char *value, struct error *error);
void setting_print(const void *base, const struct setting *setting, FILE *out);

/* By name or number. */
bool setting_find_user(const char *name, id_t *user, struct error *error);
bool setting_find_group(const char *name, id_t *group, struct error *error);

/* Takes the next item off a list that commas or blanks separate. False at its end. */
bool setting_next_item(const char **list, config_text item);

#endif
