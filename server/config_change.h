/* Which settings a running daemon can take. */
#ifndef KILN_SERVER_CONFIG_CHANGE_H
#define KILN_SERVER_CONFIG_CHANGE_H

#include "server/config.h"

enum {
    MOST_POSTPONED = 64
};

/* The names of changed settings that need a restart. Those past the most are only counted. */
struct postponed {
    size_t count;
    char names[MOST_POSTPONED][CONFIG_TEXT_SIZE + 32];
};

void postponed_add(struct postponed *postponed, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Gives each setting of `next` that needs a restart the value in `current`. */
bool config_postpone(struct config *next, const struct config *current, struct postponed *postponed,
                     struct error *error);

/* Settings that were read alike are equal. */
bool configs_equal(const struct config *one, const struct config *other);

#endif
