/* The topics that show a connection its own tenant, and nothing of the others. */
#ifndef KILN_SERVER_CONTROL_TENANT_QUERIES_H
#define KILN_SERVER_CONTROL_TENANT_QUERIES_H

#include "server/control/connection.h"

enum {
    TENANT_QUOTAS = 5
};

/* That many pairs of a map. */
void put_quotas(struct writer *writer, const struct tenant *tenant);

void put_tenant(struct writer *writer, const struct connection *connection);
void put_weights(struct writer *writer, const struct connection *connection);

#endif
