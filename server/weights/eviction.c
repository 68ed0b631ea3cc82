#include "server/weights/eviction.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "server/weights/names.h"

enum {
    MOST_NAMED_HOLDERS = 4
};

static bool is_chosen(const struct weights *weights, const struct weights_choice *choice) {
    if (!choice->name)
        return choice->all || weights->identity == choice->id;
    for (const struct name *name = TAILQ_FIRST(&weights->names); name; name = TAILQ_NEXT(name, link))
        if (strcmp(name->text, choice->name) == 0)
            return true;
    return false;
}

static void name_holders(const struct weights *weights, char *out, size_t size) {
    size_t count = 0, used = 0;
    for (const struct holding *each = LIST_FIRST(&weights->holdings); each; each = LIST_NEXT(each, link))
        if (count++ < MOST_NAMED_HOLDERS)
            used += (size_t)snprintf(out + used, size - used, "%s%s", used ? ", " : "", each->tenant->name);
    if (count > MOST_NAMED_HOLDERS)
        snprintf(out + used, size - used, " and %zu more", count - MOST_NAMED_HOLDERS);
}

static bool refuse(const struct weights *weights, struct error *error) {
    char holders[(MOST_NAMED_HOLDERS + 1) * (CONFIG_NAME_SIZE + 2)] = "";
    const struct name *first = TAILQ_FIRST(&weights->names);
    name_holders(weights, holders, sizeof holders);
    if (first && first->section)
        return fail(error, KILN_IN_USE, "weights %" PRIu64 " are preloaded by [weights %s]%s%s",
                    weights->identity, first->text, *holders ? ", and held by " : "", holders);
    return fail(error, KILN_IN_USE, "weights %" PRIu64 " are held by %s", weights->identity,
                *holders ? holders : "an upload");
}

static bool evict_locked(struct catalog *catalog, const struct weights_choice *choice,
                         struct weights_evicted *evicted, struct error *error) {
    for (const struct weights *each = TAILQ_FIRST(&catalog->in_use); each; each = TAILQ_NEXT(each, link)) {
        if (!choice->all && is_chosen(each, choice))
            return refuse(each, error);
        evicted->kept += choice->all;
    }
    for (struct weights *each = TAILQ_FIRST(&catalog->cached), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!is_chosen(each, choice))
            continue;
        evicted->copies++;
        evicted->bytes += each->size;
        weights_uncache_locked(each);
    }
    if (choice->all || evicted->copies > 0)
        return true;
    return choice->name ? fail(error, KILN_NOT_FOUND, "no stored weights are named '%s'", choice->name)
                        : fail(error, KILN_NOT_FOUND, "no stored weights have the id %" PRIu64, choice->id);
}

bool weights_evict(struct catalog *catalog, const struct weights_choice *choice,
                   struct weights_evicted *evicted, struct error *error) {
    *evicted = (struct weights_evicted){0};
    pthread_mutex_lock(&catalog->lock);
    bool done = evict_locked(catalog, choice, evicted, error);
    pthread_mutex_unlock(&catalog->lock);
    return done;
}
