#include "server/tenant.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/socket_dir.h"

static bool may_claim(const struct section *section, const struct claim *claim) {
    const struct id_list *users = &section->users, *groups = &section->groups;
    if (users->count + groups->count == 0)
        return claim->peer.uid == geteuid();
    for (size_t i = 0; i < users->count; i++)
        if (users->ids[i] == claim->peer.uid)
            return true;
    for (size_t i = 0; i < groups->count; i++)
        if (groups->ids[i] == claim->peer.gid || peer_has_group(claim->fd, groups->ids[i]))
            return true;
    return false;
}

static void configure(struct tenant *tenant, const struct section *settings) {
    tenant->weight = (uint32_t)settings->weight;
    tenant->highest_class = (enum service_class)settings->highest_class;
    tenant->queue_depth = settings->queue_depth;
    tenant->most_connections = settings->connections;
    tenant->publishes_to_group = settings->publish_to_group;
    tenant->device_memory.limit = settings->device_memory;
    tenant->shared_memory.limit = settings->shared_memory;
    tenant->shared_memory.most_mappings = settings->shared_buffers;
}

static bool find_or_make(struct tenants *tenants, const char *name, const struct section *settings,
                         struct tenant **tenant, struct error *error) {
    size_t count = 0;
    for (*tenant = SLIST_FIRST(tenants); *tenant; *tenant = SLIST_NEXT(*tenant, link), count++)
        if (strcmp((*tenant)->name, name) == 0)
            return true;
    struct tenant *made = malloc(sizeof *made);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a tenant");
    *made = (struct tenant){.is_named = settings->kind == SECTION_TENANT,
                            .device_memory = {.tenant = made->name, .setting = "device_memory"},
                            .shared_memory = {.tenant = made->name, .setting = "shared_memory"}};
    configure(made, settings);
    snprintf(made->name, sizeof made->name, "%.*s", CONFIG_NAME_SIZE - 1, name);
    bool in_group = *settings->sharing_group;
    snprintf(made->circle, sizeof made->circle, "%s%.*s", in_group ? GROUP_PREFIX : "", CONFIG_NAME_SIZE - 1,
             in_group ? settings->sharing_group : name);
    made->ledger.labelled = count < LABELLED_TENANTS;
    SLIST_INSERT_HEAD(tenants, made, link);
    *tenant = made;
    return true;
}

bool tenants_find(struct tenants *tenants, const struct config *config, const struct claim *claim,
                  struct tenant **tenant, struct error *error) {
    char own[CONFIG_NAME_SIZE];
    snprintf(own, sizeof own, USER_TENANT_FORMAT, claim->peer.uid);
    const char *name = *claim->tenant ? claim->tenant : own;
    const struct section *section = sections_find_tenant(config->sections, config->section_count, name);
    if (strcmp(name, own) == 0)
        return find_or_make(tenants, own, section ? section : &config->tenant_defaults, tenant, error);
    if (section && section->kind == SECTION_TENANT && may_claim(section, claim))
        return find_or_make(tenants, section->name, section, tenant, error);
    return fail(error, KILN_PERMISSION_DENIED, "the configuration has no tenant '%s' that uid %u may claim",
                name, claim->peer.uid);
}

bool tenant_admits(const struct tenant *tenant, const struct claim *claim, enum service_class *service_class,
                   struct error *error) {
    enum service_class usual = tenant->highest_class > CLASS_NORMAL ? tenant->highest_class : CLASS_NORMAL;
    *service_class = *claim->service_class ? class_named(claim->service_class) : usual;
    if (*service_class == CLASS_COUNT)
        return fail(error, KILN_INVALID_ARGUMENT, "the class is '%s'; it must be " CLASS_NAMES,
                    claim->service_class);
    if (*service_class < tenant->highest_class)
        return fail(error, KILN_QUOTA_EXCEEDED, "tenant %s asks for class %s, but its highest_class is %s",
                    tenant->name, class_name(*service_class), class_name(tenant->highest_class));
    if (tenant->connections >= tenant->most_connections)
        return fail(error, KILN_QUOTA_EXCEEDED, "tenant %s already has %" PRIu64 " connections, its quota",
                    tenant->name, tenant->connections);
    return true;
}

const char *tenant_group(const struct tenant *tenant) {
    return strcmp(tenant->circle, tenant->name) == 0 ? "" : tenant->circle + strlen(GROUP_PREFIX);
}

void tenants_configure(struct tenants *tenants, const struct config *config, struct postponed *postponed) {
    for (struct tenant *tenant = SLIST_FIRST(tenants); tenant; tenant = SLIST_NEXT(tenant, link)) {
        const struct section *section =
            sections_find_tenant(config->sections, config->section_count, tenant->name);
        if (!section && tenant->is_named)
            continue;
        section = section ? section : &config->tenant_defaults;
        configure(tenant, section);
        if (strcmp(section->sharing_group, tenant_group(tenant)) != 0)
            postponed_add(postponed, "sharing_group of tenant %s", tenant->name);
    }
}

uint64_t tenants_device_ns(const struct tenants *tenants) {
    uint64_t total = 0;
    for (const struct tenant *each = SLIST_FIRST(tenants); each; each = SLIST_NEXT(each, link))
        total += each->account.device_ns;
    return total;
}

void tenants_clear(struct tenants *tenants) {
    for (struct tenant *tenant; (tenant = SLIST_FIRST(tenants));) {
        SLIST_REMOVE_HEAD(tenants, link);
        ledger_clear(&tenant->ledger);
        free(tenant);
    }
}
