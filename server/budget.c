#include "server/budget.h"

#include <string.h>

#include "kernels/cpu/host.h"

enum {
    CPU_CACHE_DIVISOR = 4 /* there, cached weights take memory that other programs may want */
};

uint64_t budget_device_memory(const struct config *config, const struct device_info *device) {
    return config->device_memory != CONFIG_AUTO ? config->device_memory : device->memory_size / 10 * 9;
}

void budget_apply(const struct config *config, struct catalog *catalog) {
    struct store *store = catalog->store;
    bool is_cpu = strcmp(store->device->info.spec, "cpu") == 0;
    uint64_t limit = budget_device_memory(config, &store->device->info);
    uint64_t cache = is_cpu ? limit / CPU_CACHE_DIVISOR : limit;
    /* The CPU's memory is the host's, and the two automatic limits together would exceed it. */
    bool is_joint = is_cpu && config->shared_memory == CONFIG_AUTO;
    uint64_t host = host_memory_size(), most = host / 10 * 9;
    allocator_set_limit(store->allocator, limit, is_joint ? &store->bytes[BUFFER_SHARED] : NULL,
                        limit > most ? limit : most);
    store->shared_limit = config->shared_memory != CONFIG_AUTO ? config->shared_memory : host;
    catalog_limit_cache(catalog, config->weights_cache != CONFIG_UNLIMITED ? config->weights_cache : cache);
}
