/* Takes weights out of the cache at an administrator's word. Thread-safe. */
#ifndef KILN_SERVER_WEIGHTS_EVICTION_H
#define KILN_SERVER_WEIGHTS_EVICTION_H

#include "server/weights/catalog.h"

/* Every cached copy, else every copy with that name in any scope, else the one with that id. */
struct weights_choice {
    bool all;
    const char *name;
    uint64_t id;
};

struct weights_evicted {
    uint64_t copies, bytes;
    uint64_t kept; /* of all: those that are in use or preloaded */
};

/* By name or id, it evicts nothing and fails with KILN_IN_USE if any is not cached, or KILN_NOT_FOUND. */
bool weights_evict(struct catalog *catalog, const struct weights_choice *choice,
                   struct weights_evicted *evicted, struct error *error);

#endif
