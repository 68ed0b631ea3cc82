/* Whose details an answer may hold. The control thread only. */
#ifndef KILN_SERVER_WATCH_VIEWER_H
#define KILN_SERVER_WATCH_VIEWER_H

#include "server/control/request.h"
#include "server/tenant.h"

/* Zeroed, it sees no tenant. */
struct viewer {
    bool sees_all;
    const struct tenant *tenant;
};

/* Root and the daemon's user see all. Anyone else sees the connection's tenant, or on control.sock the user's
 * own. */
struct viewer viewer_of(const struct request *request);

static inline bool viewer_sees(struct viewer viewer, const struct tenant *tenant) {
    return viewer.sees_all || viewer.tenant == tenant;
}

#endif
