#include "kernels/core/name_list.h"

#include <string.h>
#include <strings.h>

static void append(struct name_list *list, const char *text) {
    size_t length = strlen(text);
    memcpy(list->text + list->length, text, length + 1);
    list->length += length;
}

void name_list_add(struct name_list *list, const char *name) {
    if (list->length == sizeof list->text)
        return;
    if (list->length)
        append(list, ", ");
    if (list->length + strlen(name) + sizeof ", ..." <= sizeof list->text) {
        append(list, name);
    } else {
        append(list, "...");
        list->length = sizeof list->text;
    }
}

struct name_list name_list_of(const char *const *names) {
    struct name_list list = {0};
    for (; *names; names++)
        name_list_add(&list, *names);
    return list;
}

const char *name_list_text(const struct name_list *list) {
    return list->length ? list->text : "none";
}

int name_index(const char *const *names, const char *name) {
    for (int i = 0; names[i]; i++)
        if (strcasecmp(names[i], name) == 0)
            return i;
    return -1;
}

bool words_include(const char *words, const char *name) {
    for (const char *word = words; word && *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (length == strlen(name) && memcmp(word, name, length) == 0)
            return true;
        word += length;
    }
    return false;
}
