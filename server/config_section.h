/* The sections of the configuration that describe tenants and preloaded weights. */
#ifndef KILN_SERVER_CONFIG_SECTION_H
#define KILN_SERVER_CONFIG_SECTION_H

#include <stdio.h>
#include <sys/types.h>

#include "protocol/error.h"

enum {
    CONFIG_TEXT_SIZE = 256,
    CONFIG_NAME_SIZE = 64,
    CONFIG_AUTO = 0, /* of the settings that accept "auto" */
    SECTION_MOST_KEYS = 16,
};
#define CONFIG_UNLIMITED UINT64_MAX

/* No configured name has a colon. */
#define USER_TENANT_FORMAT "uid:%u"

typedef char config_text[CONFIG_TEXT_SIZE];

struct id_list {
    config_text text;
    size_t count;
    id_t ids[CONFIG_TEXT_SIZE / 2];
};

enum section_kind {
    SECTION_DEFAULTS, /* [tenants] */
    SECTION_USER,     /* [user NAME] */
    SECTION_TENANT,   /* [tenant NAME] */
    SECTION_WEIGHTS,  /* [weights NAME] */
    SECTION_KINDS
};

struct section {
    enum section_kind kind;
    config_text name; /* of its tenant or its weights */
    int line, set_on_line[SECTION_MOST_KEYS];

    uint64_t weight, highest_class, queue_depth, connections, device_memory, shared_memory, shared_buffers;
    uint64_t publish_to_group;
    config_text sharing_group;

    struct id_list users, groups; /* who may claim the tenant; for weights, whose tenants may attach them */
    config_text file, tenants;
};

/* SECTION_KINDS if the word begins none. */
enum section_kind section_kind_named(const char *word);

void section_init(struct section *section, enum section_kind kind);
bool section_set_name(struct section *section, const char *name, struct error *error);

/* *index is the key's place in set_on_line. */
bool section_set(struct section *section, const char *key, const char *value, size_t *index,
                 struct error *error);

/* Once the whole file is read: fills in the defaults and checks what spans lines. A failure sets *line. */
bool sections_finish(struct section *sections, size_t count, const struct section *defaults, int *line,
                     struct error *error);

void section_print(const struct section *section, FILE *out);

/* In any letter case. NULL if there is none. */
const struct section *sections_find_tenant(const struct section *sections, size_t count, const char *name);

/* Whether the named tenant may attach these preloaded weights. */
bool section_admits(const struct section *weights, const char *tenant);

#endif
