#include "server/watch/tenant_list.h"

#include <string.h>

#include "server/control/tenant_queries.h"
#include "server/daemon.h"
#include "server/watch/viewer.h"
#include "server/weights/names.h"

/* A reply must stay within LIMIT_VALUES, and then it is within LIMIT_REPLY_BYTES too. */
enum {
    MOST_TENANTS = 100,
    HEAD_VALUES = 16 + HISTOGRAM_BOUNDS,
    TENANT_VALUES = 68 + 2 * (HISTOGRAM_BOUNDS + 1),
    CLIENT_VALUES = 11,
};

/* Preloaded weights count as shared whoever holds them, or their state would tell of other tenants. */
static bool is_shared(const struct weights *weights, const struct holding *holding) {
    return names_preloaded_for_locked(weights, holding->tenant) ||
           LIST_NEXT(LIST_FIRST(&weights->holdings), link);
}

void weigh_tenants(struct daemon *daemon) {
    struct catalog *catalog = &daemon->catalog;
    for (struct tenant *each = SLIST_FIRST(&daemon->tenants); each; each = SLIST_NEXT(each, link))
        each->weights.own = each->weights.shared = 0;
    pthread_mutex_lock(&catalog->lock);
    for (const struct weights *each = TAILQ_FIRST(&catalog->in_use); each; each = TAILQ_NEXT(each, link))
        for (const struct holding *holding = LIST_FIRST(&each->holdings); holding;
             holding = LIST_NEXT(holding, link))
            *(is_shared(each, holding) ? &holding->tenant->weights.shared : &holding->tenant->weights.own) +=
                each->size;
    pthread_mutex_unlock(&catalog->lock);
}

static void put_histogram(struct writer *writer, const char *key, const struct histogram *histogram) {
    put_map(writer, key, 2);
    put_uint(writer, "sum_ns", histogram->sum_ns);
    put_array(writer, "counts", HISTOGRAM_BOUNDS + 1);
    for (int i = 0; i <= HISTOGRAM_BOUNDS; i++)
        put_uint(writer, NULL, histogram->counts[i]);
}

static void put_client(struct writer *writer, const struct connection *connection) {
    char process[4 * PROCESS_NAME_SIZE];
    text_escape(process, sizeof process, connection->process_name);
    put_map(writer, NULL, 5);
    put_uint(writer, "id", connection->lane->id);
    put_int(writer, "pid", connection->peer.pid);
    put_uint(writer, "uid", connection->peer.uid);
    put_text(writer, "process", process);
    put_text(writer, "class", class_name(lane_class(connection->lane)));
}

static void put_clients(struct writer *writer, const struct daemon *daemon, const struct tenant *tenant,
                        size_t count) {
    put_array(writer, "clients", count);
    for (const struct connection *each = LIST_FIRST(&daemon->connections); count > 0;
         each = LIST_NEXT(each, link)) {
        if (each->tenant != tenant)
            continue;
        put_client(writer, each);
        count--;
    }
}

static void put_row(struct writer *writer, const struct daemon *daemon, const struct tenant *tenant,
                    size_t clients) {
    struct series total = {0};
    ledger_sum(&total, &tenant->ledger);
    put_map(writer, NULL, 13 + TENANT_QUOTAS);
    put_text(writer, "name", tenant->name);
    put_uint(writer, "uid", tenant->last_uid);
    put_text(writer, "highest_class", class_name(tenant->highest_class));
    put_uint(writer, "weight", tenant->weight);
    put_text(writer, "sharing_group", tenant_group(tenant));
    put_quotas(writer, tenant);
    put_uint(writer, "private_bytes", tenant_device_bytes_less(tenant, tenant->weights.shared));
    put_uint(writer, "shared_weights_bytes", tenant->weights.shared);
    put_uint(writer, "device_ns", tenant->account.device_ns);
    put_uint(writer, "jobs", total.jobs);
    put_uint(writer, "errors", ledger_errors(&tenant->ledger));
    put_histogram(writer, "queue", &total.queue);
    put_histogram(writer, "run", &total.run);
    put_clients(writer, daemon, tenant, clients);
}

/* Those with connections come first. Returns how many there are, listed or not. */
static size_t choose(const struct daemon *daemon, struct viewer viewer, const struct tenant **listed) {
    size_t count = 0;
    for (int connected = 1; connected >= 0; connected--)
        for (const struct tenant *each = SLIST_FIRST(&daemon->tenants); each; each = SLIST_NEXT(each, link))
            if (viewer_sees(viewer, each) && (each->connections > 0) == connected && count++ < MOST_TENANTS)
                listed[count - 1] = each;
    return count;
}

bool start_tenants(struct request *request) {
    struct daemon *daemon = request->daemon;
    const struct tenant *listed[MOST_TENANTS];
    size_t count = choose(daemon, viewer_of(request), listed),
           shown = count < MOST_TENANTS ? count : MOST_TENANTS;
    size_t room = (LIMIT_VALUES - HEAD_VALUES - shown * TENANT_VALUES) / CLIENT_VALUES;
    weigh_tenants(daemon);
    struct writer *writer = request_result(request);
    put_map(writer, NULL, 3);
    put_ints(writer, "bounds_ns", HISTOGRAM_BOUND_NS, HISTOGRAM_BOUNDS);
    put_uint(writer, "left_out", count - shown);
    put_array(writer, "tenants", shown);
    for (size_t i = 0; i < shown; i++) {
        size_t most = room - (shown - 1 - i), clients = listed[i]->connections; /* one is kept for each */
        clients = clients < most ? clients : most;
        room -= clients;
        put_row(writer, daemon, listed[i], clients);
    }
    request_succeed(request);
    return true;
}
