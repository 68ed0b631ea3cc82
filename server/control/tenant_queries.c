#include "server/control/tenant_queries.h"

#include "server/daemon.h"
#include "server/weights/names.h"

enum {
    MOST_ROWS = 640 /* with the longest names, they still fit one reply */
};

static void put_quota(struct writer *writer, const char *key, uint64_t used, uint64_t limit) {
    put_map(writer, key, 1 + (limit != CONFIG_UNLIMITED));
    put_uint(writer, "used", used);
    if (limit != CONFIG_UNLIMITED)
        put_uint(writer, "limit", limit);
}

void put_quotas(struct writer *writer, const struct tenant *tenant) {
    put_quota(writer, "connections", tenant->connections, tenant->most_connections);
    put_quota(writer, "queue_depth", tenant->queued_jobs, tenant->queue_depth);
    put_quota(writer, "device_memory", tenant->device_memory.used, tenant->device_memory.limit);
    put_quota(writer, "shared_memory", tenant->shared_memory.used, tenant->shared_memory.limit);
    put_quota(writer, "shared_buffers", tenant->shared_memory.mappings, tenant->shared_memory.most_mappings);
}

void put_tenant(struct writer *writer, const struct connection *connection) {
    const struct tenant *tenant = connection->tenant;
    put_map(writer, NULL, 8 + TENANT_QUOTAS);
    put_text(writer, "name", tenant->name);
    put_text(writer, "class", class_name(lane_class(connection->lane)));
    put_text(writer, "highest_class", class_name(tenant->highest_class));
    put_uint(writer, "weight", tenant->weight);
    put_text(writer, "sharing_group", tenant_group(tenant));
    put_bool(writer, "publish_to_group", tenant->publishes_to_group);
    put_uint(writer, "device_ns", tenant->account.device_ns);
    put_uint(writer, "jobs", tenant->account.jobs);
    put_quotas(writer, tenant);
}

/* With no writer it only counts. */
struct listing {
    struct writer *writer;
    const struct tenant *tenant;
    size_t rows;
};

static void put_row(struct listing *listing, const struct weights *weights, const struct name *name) {
    struct writer *writer = listing->writer;
    if (listing->rows++ >= MOST_ROWS || !writer)
        return;
    const struct holding *holding = weights_holding_locked(weights, listing->tenant);
    put_map(writer, NULL, name ? 6 : 4);
    if (name) {
        put_text(writer, "name", name->text);
        put_text(writer, "scope", name_scope_for(name, listing->tenant));
    }
    put_uint(writer, "id", weights->identity);
    put_uint(writer, "bytes", weights->size);
    put_text(writer, "state",
             weights->filled < weights->pieces ? "uploading"
             : weights->users                  ? "in_use"
                                               : "cached");
    put_uint(writer, "buffers", holding ? holding->buffers : 0);
}

static void put_rows(struct listing *listing, const struct weights_list *list, bool named) {
    for (const struct weights *each = TAILQ_FIRST(list); each; each = TAILQ_NEXT(each, link)) {
        bool has_name = false;
        for (const struct name *name = TAILQ_FIRST(&each->names); name; name = TAILQ_NEXT(name, link)) {
            bool visible = name_scope_for(name, listing->tenant) != NULL;
            has_name |= visible;
            if (visible && named)
                put_row(listing, each, name);
        }
        if (!named && !has_name &&
            (weights_holding_locked(each, listing->tenant) ||
             weights_shared_with_locked(each, listing->tenant)))
            put_row(listing, each, NULL);
    }
}

static size_t list_weights(struct writer *writer, const struct catalog *catalog,
                           const struct tenant *tenant) {
    struct listing listing = {writer, tenant, 0};
    put_rows(&listing, &catalog->in_use, true);
    put_rows(&listing, &catalog->cached, true);
    put_rows(&listing, &catalog->in_use, false);
    put_rows(&listing, &catalog->cached, false);
    return listing.rows;
}

void put_weights(struct writer *writer, const struct connection *connection) {
    struct catalog *catalog = &connection->daemon->catalog;
    pthread_mutex_lock(&catalog->lock);
    size_t rows = list_weights(NULL, catalog, connection->tenant),
           shown = rows < MOST_ROWS ? rows : MOST_ROWS;
    put_map(writer, NULL, 2);
    put_uint(writer, "left_out", rows - shown);
    put_array(writer, "weights", shown);
    list_weights(writer, catalog, connection->tenant);
    pthread_mutex_unlock(&catalog->lock);
}
