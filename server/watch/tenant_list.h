/* The `tenants` topic: the tenants that the asker may see, with their connections. The control thread only.
 */
#ifndef KILN_SERVER_WATCH_TENANT_LIST_H
#define KILN_SERVER_WATCH_TENANT_LIST_H

#include "server/control/request.h"

bool start_tenants(struct request *request);

/* Brings each tenant's `weights` up to date. */
void weigh_tenants(struct daemon *daemon);

#endif
