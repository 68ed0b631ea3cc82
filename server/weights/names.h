/* Names of stored weights. Each lies in a scope: one tenant's, a sharing group's, or the configuration's. A
 * name does not keep its weights. Thread-safe, under the catalog's lock. */
#ifndef KILN_SERVER_WEIGHTS_NAMES_H
#define KILN_SERVER_WEIGHTS_NAMES_H

#include "server/weights/catalog.h"

#define PRELOADED_SCOPE ""

struct name {
    const char *scope; /* a tenant's name or circle, or PRELOADED_SCOPE */
    const char *text;
    struct weights *weights;
    struct tenant *publisher;      /* NULL if it is preloaded */
    const struct section *section; /* NULL unless it is */
    TAILQ_ENTRY(name) link;
};

/* In the tenant's scope, and in that of `group` unless it is empty. A name that exists there moves to these
 * weights, which are complete and held. Only one thread publishes. */
bool names_publish(struct weights *weights, struct tenant *tenant, const char *text, const char *group,
                   struct error *error);

/* Before any tenant publishes. */
bool names_preload(struct weights *weights, const struct section *section, struct error *error);

/* Holds what the name means to the tenant: its own, else a preloaded one, else its group's. */
bool names_attach(struct catalog *catalog, struct tenant *tenant, const char *text, struct weights **weights,
                  struct error *error);

/* "tenant", "preloaded" or "group"; NULL if the tenant cannot see the name. */
const char *name_scope_for(const struct name *name, const struct tenant *tenant);

bool names_preloaded_for_locked(const struct weights *weights, const struct tenant *tenant);
void names_forget_locked(struct weights *weights);

#endif
