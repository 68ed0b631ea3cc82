/* A tenant owns a share of the device and quotas: there is one for each uid, and one for each configured
 * name. The control thread makes it for its first connection, and it lives until the daemon exits, so any
 * thread may keep a pointer to it without a reference. */
#ifndef KILN_SERVER_TENANT_H
#define KILN_SERVER_TENANT_H

#include <sys/queue.h>
#include <sys/socket.h>

#include "protocol/message.h"
#include "server/config_change.h"
#include "server/dispatch/contender.h"
#include "server/memory/quota.h"
#include "server/service_class.h"
#include "server/watch/ledger.h"

#define GROUP_PREFIX "group:"

struct tenant {
    /* These never change. */
    char name[CONFIG_NAME_SIZE];                         /* "uid:1000", or from the configuration */
    char circle[CONFIG_NAME_SIZE + sizeof GROUP_PREFIX]; /* equal for tenants that share weights */
    bool is_named;                                       /* by a [tenant] section, and not after a user */

    /* A reload changes these, and any thread may read them. */
    _Atomic uint32_t weight; /* at least 1 */
    _Atomic enum service_class highest_class;
    _Atomic uint64_t queue_depth; /* jobs admitted and not completed, in all its lanes; or CONFIG_UNLIMITED */
    _Atomic uint64_t most_connections;
    _Atomic bool publishes_to_group;

    /* Any thread's */
    struct quota device_memory, shared_memory;
    _Atomic uint64_t connections, partial_pieces;
    uint64_t names; /* that it has published; under the catalog's lock */

    /* The dispatcher's, which start zeroed */
    struct account account;
    struct ledger ledger;
    _Atomic uint64_t queued_jobs; /* what queue_depth limits; any thread may read it */

    /* The control thread's */
    int upload_threads, waiting_uploads;
    uid_t last_uid; /* that connected as it */
    struct {
        uint64_t own, shared;
    } weights; /* the bytes that it holds alone and with others, as of the last weigh_tenants */
    SLIST_ENTRY(tenant) link;
};

/* Its device memory but for a part of it, which may have been freed since it was counted. */
static inline uint64_t tenant_device_bytes_less(const struct tenant *tenant, uint64_t part) {
    uint64_t used = tenant->device_memory.used;
    return used > part ? used - part : 0;
}

SLIST_HEAD(tenants, tenant);

/* What a client asks to be. An empty name leaves the choice to the daemon. */
struct claim {
    int fd; /* its socket */
    struct ucred peer;
    wire_name tenant, service_class;
};

/* Fails with KILN_PERMISSION_DENIED, alike for a name that is unknown and one that is not the client's. */
bool tenants_find(struct tenants *tenants, const struct config *config, const struct claim *claim,
                  struct tenant **tenant, struct error *error);

/* Whether its quotas allow one more connection, and in which class. */
bool tenant_admits(const struct tenant *tenant, const struct claim *claim, enum service_class *service_class,
                   struct error *error);

/* Empty if it has none. It is that of the tenant's first connection, since weights are filed under it. */
const char *tenant_group(const struct tenant *tenant);

/* Gives each its new settings. A named one that is gone keeps those that it had. */
void tenants_configure(struct tenants *tenants, const struct config *config, struct postponed *postponed);

/* The device's time that all of them have had. */
uint64_t tenants_device_ns(const struct tenants *tenants);

/* After the dispatcher has stopped and every buffer is gone. */
void tenants_clear(struct tenants *tenants);

#endif
