#include "server/watch/viewer.h"

#include <string.h>

#include "server/control/connection.h"
#include "server/daemon.h"

static const struct tenant *own_tenant(const struct tenants *tenants, uid_t uid) {
    char name[CONFIG_NAME_SIZE];
    snprintf(name, sizeof name, USER_TENANT_FORMAT, uid);
    const struct tenant *tenant = SLIST_FIRST(tenants);
    while (tenant && strcmp(tenant->name, name) != 0)
        tenant = SLIST_NEXT(tenant, link);
    return tenant;
}

struct viewer viewer_of(const struct request *request) {
    const struct connection *connection = request->connection;
    uid_t uid;
    if (connection)
        uid = connection->peer.uid;
    else if (!endpoint_asker(request->exchange, &uid))
        return (struct viewer){0};
    return (struct viewer){.sees_all = user_is_administrator(uid),
                           .tenant =
                               connection ? connection->tenant : own_tenant(&request->daemon->tenants, uid)};
}
