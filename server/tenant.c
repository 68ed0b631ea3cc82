#include "server/tenant.h"

#include <stdlib.h>

bool tenants_find(struct tenants *tenants, uid_t uid, struct tenant **tenant, struct error *error) {
    for (*tenant = SLIST_FIRST(tenants); *tenant; *tenant = SLIST_NEXT(*tenant, link))
        if ((*tenant)->uid == uid)
            return true;
    struct tenant *made = malloc(sizeof *made);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a tenant");
    *made = (struct tenant){.weight = 1,
                            .queue_depth = CONFIG_UNLIMITED,
                            .device_memory = {made->name, "device_memory", CONFIG_UNLIMITED},
                            .shared_memory = {made->name, "shared_memory", CONFIG_UNLIMITED},
                            .uid = uid};
    snprintf(made->name, sizeof made->name, "uid:%u", uid);
    SLIST_INSERT_HEAD(tenants, made, link);
    *tenant = made;
    return true;
}

void tenants_clear(struct tenants *tenants) {
    for (struct tenant *tenant; (tenant = SLIST_FIRST(tenants));) {
        SLIST_REMOVE_HEAD(tenants, link);
        free(tenant);
    }
}
