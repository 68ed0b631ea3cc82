#include "server/watch/health.h"

#include "server/daemon.h"

const char *const HEALTH_NAMES[HEALTH_STATES] = {"ready", "degraded", "draining"};

void health_examine(const struct daemon *daemon, struct health *health) {
    const struct device *device = daemon->resources.store.device;
    struct error *reasons = health->reasons;
    size_t count = 0;
    bool leaving = daemon->stage != STAGE_SERVING;
    if (leaving)
        reasons[count++] = daemon->farewell;
    if (daemon->watchdog.outage.status != KILN_OK)
        reasons[count++] = daemon->watchdog.outage;
    for (size_t i = 0; i < device->variant_count && count < HEALTH_MOST_REASONS; i++) {
        const char *reason = NULL;
        if (engine_variant_state(daemon->resources.engine, i, &reason) == VARIANT_DISABLED)
            error_set(&reasons[count++], KILN_BAD_VARIANT, "%s is disabled: %s", device->variants[i]->name,
                      reason);
    }
    health->reason_count = count;
    health->state = leaving ? HEALTH_DRAINING : count ? HEALTH_DEGRADED : HEALTH_READY;
}
