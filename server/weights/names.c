#include "server/weights/names.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int compare_names(const void *left, const void *right) {
    const struct name *a = left, *b = right;
    int order = strcmp(a->scope, b->scope);
    return order ? order : strcmp(a->text, b->text);
}

static struct name *look_up(struct catalog *catalog, const char *scope, const char *text) {
    struct name **node = tfind(&(struct name){.scope = scope, .text = text}, &catalog->names, compare_names);
    return node ? *node : NULL;
}

static void link_name(struct name *name) {
    TAILQ_INSERT_TAIL(&name->weights->names, name, link);
    if (name->publisher)
        name->publisher->names++;
}

static void unlink_name(struct name *name) {
    TAILQ_REMOVE(&name->weights->names, name, link);
    if (name->publisher)
        name->publisher->names--;
}

static bool set(const struct name *wanted, struct error *error) {
    struct catalog *catalog = wanted->weights->catalog;
    struct name *name = look_up(catalog, wanted->scope, wanted->text);
    if (name) {
        unlink_name(name);
        name->weights = wanted->weights;
        name->publisher = wanted->publisher;
    } else {
        size_t size = strlen(wanted->text) + 1;
        name = malloc(sizeof *name + size);
        if (name) {
            *name = *wanted;
            name->text = memcpy(name + 1, wanted->text, size);
        }
        if (!name || !tsearch(name, &catalog->names, compare_names)) {
            free(name);
            return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a name");
        }
    }
    link_name(name);
    return true;
}

static bool check_group(const struct tenant *tenant, const char *group, struct error *error) {
    if (strcasecmp(group, tenant_group(tenant)) != 0)
        return fail(error, KILN_PERMISSION_DENIED, "the sharing_group of tenant %s is not '%s'", tenant->name,
                    group);
    return tenant->publishes_to_group ||
           fail(error, KILN_PERMISSION_DENIED,
                "tenant %s may not publish to group '%s': publish_to_group is no", tenant->name, group);
}

static bool check_count(struct catalog *catalog, const struct tenant *tenant, const char *text, bool to_group,
                        struct error *error) {
    uint64_t added = !look_up(catalog, tenant->name, text);
    added += to_group && !look_up(catalog, tenant->circle, text);
    return added == 0 || tenant->names + added <= LIMIT_PUBLISHED_NAMES ||
           fail(error, KILN_LIMIT_EXCEEDED, "tenant %s may publish at most %d names", tenant->name,
                LIMIT_PUBLISHED_NAMES);
}

bool names_publish(struct weights *weights, struct tenant *tenant, const char *text, const char *group,
                   struct error *error) {
    struct catalog *catalog = weights->catalog;
    struct name own = {.scope = tenant->name, .text = text, .weights = weights, .publisher = tenant},
                common = own;
    common.scope = tenant->circle;
    if (*group && !check_group(tenant, group, error))
        return false;
    pthread_mutex_lock(&catalog->lock);
    bool published = check_count(catalog, tenant, text, *group, error) && set(&own, error) &&
                     (!*group || set(&common, error));
    pthread_mutex_unlock(&catalog->lock);
    return published;
}

bool names_preload(struct weights *weights, const struct section *section, struct error *error) {
    pthread_mutex_lock(&weights->catalog->lock);
    bool named = set(
        &(struct name){
            .scope = PRELOADED_SCOPE, .text = section->name, .weights = weights, .section = section},
        error);
    pthread_mutex_unlock(&weights->catalog->lock);
    return named;
}

const char *name_scope_for(const struct name *name, const struct tenant *tenant) {
    if (name->section)
        return section_admits(name->section, tenant->name) ? "preloaded" : NULL;
    if (strcmp(name->scope, tenant->name) == 0)
        return "tenant";
    return strcmp(name->scope, tenant->circle) == 0 ? "group" : NULL;
}

bool names_attach(struct catalog *catalog, struct tenant *tenant, const char *text, struct weights **weights,
                  struct error *error) {
    const char *const scopes[] = {tenant->name, PRELOADED_SCOPE, tenant->circle};
    struct weights *found = NULL;
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = 0; !found && i < sizeof scopes / sizeof *scopes; i++) {
        const struct name *name = look_up(catalog, scopes[i], text);
        found = name && name_scope_for(name, tenant) ? name->weights : NULL;
    }
    bool held = found
                    ? weights_hold_locked(found, tenant, error)
                    : fail(error, KILN_NOT_FOUND, "tenant %s has no weights named '%s'", tenant->name, text);
    pthread_mutex_unlock(&catalog->lock);
    if (held)
        *weights = found;
    return held;
}

/* Preloaded names come first in the list. */
bool names_preloaded_for_locked(const struct weights *weights, const struct tenant *tenant) {
    for (const struct name *name = TAILQ_FIRST(&weights->names); name && name->section;
         name = TAILQ_NEXT(name, link))
        if (name_scope_for(name, tenant))
            return true;
    return false;
}

void names_forget_locked(struct weights *weights) {
    for (struct name *name = TAILQ_FIRST(&weights->names), *next; name; name = next) {
        next = TAILQ_NEXT(name, link);
        unlink_name(name);
        tdelete(name, &weights->catalog->names, compare_names);
        free(name);
    }
}
