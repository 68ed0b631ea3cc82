/* "a, b, c": the valid names that a message offers after refusing one. */
#ifndef KILN_KERNELS_NAME_LIST_H
#define KILN_KERNELS_NAME_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Zero it first. A list that outgrows it ends in "...". */
struct name_list {
    size_t length;
    char text[352];
};

void name_list_add(struct name_list *list, const char *name);

/* `names` ends with NULL. */
struct name_list name_list_of(const char *const *names);

/* "none" for an empty list. */
const char *name_list_text(const struct name_list *list);

/* The index of `name` in `names`, which ends with NULL, in any letter case; or -1. */
int name_index(const char *const *names, const char *name);

/* Whether `name` is among `words`, which have spaces between them and may be NULL. */
bool words_include(const char *words, const char *name);

#endif
